"""From a `workspace()` and one run's plan to the spec of its Sandbox, and what makes either unsound."""

import math
from collections.abc import Iterable

from jr2_harness.protocol.egress import egress_entry
from jr2_trio.analysis.effect_secrets import effects_of, sandbox_effector_needs
from jr2_trio.analysis.providers import agents_of
from jr2_trio.authoring.config import Config
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.authoring.repo_urls import identity_of, key_of
from jr2_trio.authoring.sizes import StatedSize, stated_size
from jr2_trio.authoring.wrappers.workspace_options import BoundRepo, Plan, WorkspaceOptions
from jr2_trio.statechart.chart import Chart

from .names import digest
from .names import sandbox_name as sandbox_name
from .port import Binding, SandboxError, SandboxSpec, Size

_MI = 1 << 20
DEFAULT_SIZE = Size(memory=2048 * _MI, cpu=1)
CUSTODIAN_SHARE = Size(memory=64 * _MI, cpu=0.05)
_LEAST_FOR_HARNESS = 256 * _MI
_CPU_VARIABLES = ("JR2_CPUS", "OMP_NUM_THREADS", "PYTHON_CPU_COUNT", "GOMAXPROCS")


def binding(slot: str, repo: BoundRepo) -> Binding:
    identity = identity_of(repo.url)
    return Binding(slot=slot, identity=identity, key=key_of(identity), **repo.model_dump())


def size_of(options: WorkspaceOptions, config: Config) -> Size:
    """The Config's memory and cpu apply only together, to a Workspace that states neither."""
    configured = stated_size(config.sandbox.resources)
    pair, each = options.size or configured, options.size.over(configured)
    return Size(
        memory=pair.memory or DEFAULT_SIZE.memory,
        cpu=pair.cpu or DEFAULT_SIZE.cpu,
        disk=each.disk or DEFAULT_SIZE.disk,
        processes=each.processes or DEFAULT_SIZE.processes,
    )


def harness_share(size: Size, user: Size | None) -> Size:
    """What the Custodian and a User Container leave. Raises `SandboxError` if that is too little."""
    others = {"the Custodian": CUSTODIAN_SHARE} | ({"the User Container": user} if user else {})
    memory = size.memory - sum(share.memory for share in others.values())
    cpu = round(size.cpu - sum(share.cpu for share in others.values()), 3)
    left = Size(memory=memory, cpu=cpu)
    if memory < _LEAST_FOR_HARNESS or cpu <= 0:
        taken = " and ".join(f"{_shown(share)} for {name}" for name, share in others.items())
        raise SandboxError(
            f"the Size is {_shown(size)}. Less {taken}, that leaves {_shown(left)} for "
            f"the Harness, which needs {_LEAST_FOR_HARNESS // _MI}Mi and some cpu. Raise resources=."
        )
    return left


def base_environment(share: Size) -> dict[str, str]:
    """What an Agent's processes are told on either back end. `share` is the Harness's."""
    return {"GIT_TERMINAL_PROMPT": "0", **dict.fromkeys(_CPU_VARIABLES, str(math.ceil(share.cpu)))}


def sandbox_spec(
    options: WorkspaceOptions,
    plan: Plan,
    config: Config,
    *,
    run_id: str,
    workflow: str,
    path: tuple[str, ...],
    route: tuple[str, ...],
) -> SandboxSpec:
    body = compiled(options.inner)
    needs = sandbox_effector_needs(body)
    pushed = {slot.needs.repo_slot for slot in effects_of([body]) if slot.needs.pushes}
    return SandboxSpec(
        name=sandbox_name(run_id, path),
        run_id=run_id,
        workflow=workflow,
        path=path,
        route=route,
        repos=tuple(binding(slot, repo) for slot, repo in plan.repos.items()),
        branch=plan.branch or (f"jr2/{run_id}-{digest(*path)}" if path else f"jr2/{run_id}"),
        review_sha=plan.review_sha,
        work_group=plan.work_group,
        size=size_of(options, config),
        image=options.image,
        user_image=options.user_image,
        user_size=_user_share(options.user_size),
        effector_image=options.effector_image,
        secrets=tuple(options.secrets),
        egress=None if options.egress is None else tuple(map(egress_entry, options.egress)),
        effector=bool(needs),
        effector_secrets=needs.secrets,
        pushes=tuple(slot for slot in plan.repos if slot in pushed or None in pushed),
        programs=tuple(sorted({agent.program.spec.command[0] for agent in agents_of([body]) if agent.program})),
    )


def check_fence(repos: Iterable[Binding], config: Config) -> None:
    """A run's input may name only a Repo that the Config admits, or it could aim jr2 at any host or path."""
    for repo in repos:
        if repo.per_run and config.git.credential_for(repo.identity) is None:
            entries = ", ".join(entry.match for entry in config.git.credentials) or "none"
            raise SandboxError(
                f"Repo Slot {repo.slot}: {repo.url} comes from the run's input, so it must match an entry of "
                f"git.credentials. Entries: {entries}. To admit it, add "
                f'GitCredential(match="{repo.identity}") to Config(git=Git(credentials=[...])).'
            )


def wrappers(charts: Iterable[Chart]) -> list[WorkspaceOptions]:
    """The options of every `workspace()` in these charts and below them."""
    found = (getattr(chart.source, "wrapper", None) for root in charts for chart in root.family())
    return list(dict.fromkeys(each for each in found if isinstance(each, WorkspaceOptions)))


def size_refusal(options: WorkspaceOptions, config: Config) -> str | None:
    try:
        harness_share(size_of(options, config), _user_share(options.user_size))
    except SandboxError as error:
        return str(error)
    return None


def _user_share(stated: StatedSize) -> Size | None:
    """A field of 0 has no limit of its own."""
    return Size(memory=stated.memory or 0, cpu=stated.cpu or 0) if stated else None


def _shown(size: Size) -> str:
    return f"{size.memory / _MI:g}Mi/{size.cpu:g} cpu"
