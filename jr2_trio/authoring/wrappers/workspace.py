"""`workspace()`: a Machine that owns one Sandbox, and runs a body in it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, JsonValue
from typing_extensions import TypeVar

from jr2_trio.authoring.machines.actions import current_run
from jr2_trio.authoring.machines.context import INSTANCE_ID
from jr2_trio.authoring.machines.machine import Machine
from jr2_trio.authoring.origins import caller, refusal
from jr2_trio.authoring.sizes import Resources, stated_size
from jr2_trio.authoring.slots import Open, ServiceSlot
from jr2_trio.authoring.values import as_json
from jr2_trio.statechart.signals import Failure

from .workspace_options import Bound, Plan, Setup, WorkspaceOptions, user_container

InputT = TypeVar("InputT", default=Any)
OutputT = TypeVar("OutputT")
Step = Literal["lease", "place", "provision", "attach", "setup", "watch", "delete"]
BODY = "body"
"""The body's id as a child of the wrapper."""


class WorkspaceHandles(BaseModel):
    """What a body gets in its context field `workspace`. Paths are as its Agents and commands see them."""

    repos: dict[str, str]
    """The Worktree of each Repo Slot, in declared order."""
    branch: str
    review: dict[str, str] = {}
    """With `review_sha`, the Worktree that is detached there, for each slot whose Repo has that commit."""


class AttachedSandbox(BaseModel):
    sandbox: str
    handles: WorkspaceHandles
    bases: dict[str, str] = {}


class WorkspaceContext(BaseModel):
    input: dict[str, JsonValue]
    plan: Plan
    attachment: AttachedSandbox | None = None
    output: JsonValue = None
    failure: Failure | None = None


class WorkspaceStep(ServiceSlot):
    kind = "workspace"

    def __init__(self, step: Step, options: WorkspaceOptions) -> None:
        super().__init__(step)
        self.step = step
        self.options = options

    def open_parts(self) -> tuple[str, ...]:
        slots = self.options.open_slots() if self.step == "place" else ()
        return tuple("repos" if slot == "*" else f"repos.{slot}" for slot in slots)

    @property
    def settles(self) -> bool:
        """False for a step that lasts as long as its state."""
        return self.step not in ("lease", "watch")

    def simulated(self, input: JsonValue) -> JsonValue:
        """What the step settles with where there is no Sandbox."""
        if self.step != "attach":
            return None
        plan = Plan.model_validate(input)
        branch = plan.branch or "jr2/simulated"
        repos = {slot: f"/work/{slot}/{branch.replace('/', '-')}" for slot in plan.repos}
        review = {slot: f"{path}-review" for slot, path in repos.items() if plan.review_sha}
        handles = WorkspaceHandles(repos=repos, branch=branch, review=review)
        return AttachedSandbox(sandbox="ws-simulated", handles=handles).model_dump(mode="json")


class WorktreeQuestion(ServiceSlot):
    """Reads a Worktree. `slot` is the Repo Slot, by default the first. A simulation finds nothing."""

    kind = "workspace"
    settles = True

    def __init__(self, name: str, *, slot: str | None = None) -> None:
        super().__init__(name)
        self.slot = slot

    def simulated(self, input: JsonValue) -> JsonValue:
        return None


class FindLooseEnds(WorktreeQuestion):
    """`on_ok` gets a dict of what is amiss for the next push, with a key only for what was found.

    - `left_behind`: a phrase for the uncommitted files, other branches and stashes that it would leave.
    - `conflict_markers`: the paths that it would send with conflict markers in them.
    - `closing_words`: by commit, the words such as "fixes #3" in the messages that it would send.
    """

    def simulated(self, input: JsonValue) -> JsonValue:
        return {}


class FindCommit(WorktreeQuestion):
    """`on_ok` gets the id of the branch's last commit, or None if the Repo is still empty."""


def workspace(
    body: Machine[Any, Any, OutputT],
    *,
    repos: Mapping[str, Bound | Open | Callable[[InputT], Bound]] | Open,
    input: type[InputT] | None = None,
    branch: Callable[[InputT], str | None] | str | None = None,
    review_sha: Callable[[InputT], str | None] | str | None = None,
    setup: Setup | Callable[[InputT], Setup] = (),
    resources: Resources | None = None,
    secrets: Sequence[str] = (),
    egress: Sequence[str] | None = None,
    image: str | None = None,
    user: str | Mapping[str, object] | None = None,
    effector_image: str | None = None,
    work_group: Callable[[InputT], int | None] | int | None = None,
) -> Machine[Any, InputT, OutputT]:
    """A Machine that makes a Sandbox, runs `body` in it, deletes it, and ends as the body did.

    - `repos`: the Repo Slots, in order. Each is a url, `{"url": ..., "ref": ...}`, a function of the input that gives
      either, or `OPEN`. The whole map may be `OPEN`. In the dict, `"submodules": False` and `"lfs": False` go without
      those.
    - `input`: the model of the run's input.
    - `branch`: a name or a function of the input, of at most 200 bytes, and not `default`. By default it is `jr2/<run
      id>`, with a suffix for each Workspace below the run's root.
    - `review_sha`: a commit id or a function of the input. Each slot whose Repo has that commit gets a second Worktree,
      detached there. It is set up like the first, and the handles have it in `review`.
    - `setup`: commands that run in the first slot's Worktree before the body starts, each a line for `sh -e` or a list
      of words. It may also map slots to such lists, or be a function of the input.
    - `resources`: the Size, as in `{"limits": {"memory": "4Gi"}}`.
    - `secrets`: names of the held secrets that Agents may use unseen.
    - `egress`: hosts, which narrow the Config's list. A host must be in both, so `[]` leaves only the held secrets'.
    - `image`, `user`, `effector_image`, `work_group`: in a cluster, the Sandbox Image, a User Container, the Effector's
      image, and the group that owns `/work`. They do nothing locally.

    Its states are `placing`, `provisioning`, `attaching`, `setting_up`, `running` and `teardown`. A restart does the
    active one again. A Failure of the body is passed up unchanged.

    A url is `https://`, `http://`, `ssh://`, `git://`, `user@host:path`, `file://` or an absolute path, with no
    password or query. Its identity is its host in lower case, any port but the default, and its path without `.git`.
    All spellings of one identity share one cache. A clone may take 20 minutes, and a new Workspace's fetch 5, or 1 in
    a cluster. Only the committed files of a local checkout are cloned; it may be shallow, or at a commit with no
    branch.

    A Worktree is at `/work/<slot>/<branch, with - for />`. It starts from the first of these that the Repo has:

    - A branch of the Workspace's name.
    - The slot's `ref`: a branch, a tag or a commit.
    - Its default branch. If `HEAD` names none, that is its only branch, `main` or `master`.
    - Nothing, if it has no commit. The first commit is then a root.

    A submodule is on a branch of the Workspace's name, and one marked `update = none` stays empty. One on its parent's
    host is reached as its parent is, so one token serves an ssh url in `.gitmodules` too. A local checkout lends the
    submodules that it has checked out, and its LFS objects. `.lfsconfig` is read at the base, never from an Agent's
    commit, and its `fetchinclude` and `fetchexclude` apply. An Agent that checks out another commit gets its LFS files
    on demand, through the cache.
    """
    try:
        size, (user_image, user_size) = stated_size(resources), user_container(user)
    except ValueError as error:
        raise refusal(f"workspace(): {error}") from None
    door: Any = input
    return _wrapper(
        WorkspaceOptions(
            inner=body,
            input=door,
            repos=dict(repos) if isinstance(repos, Mapping) else repos,
            branch=branch,
            review_sha=review_sha,
            work_group=work_group,
            setup=setup,
            image=image,
            user_image=user_image,
            user_size=user_size,
            size=size,
            secrets=secrets,
            egress=egress,
            effector_image=effector_image,
            origin=caller(),
            build=_wrapper,
        )
    )


def _wrapper(options: WorkspaceOptions) -> Machine[Any, Any, Any]:
    body = options.inner

    def init(input: object) -> WorkspaceContext:
        fields = dict(input) if isinstance(input, BaseModel) else input or {}
        return WorkspaceContext(input=as_json(fields), plan=options.plan(input))

    machine: Machine[WorkspaceContext, Any, Any] = Machine(
        body.id,
        context=WorkspaceContext,
        input=options.input,
        output=body.output_model,
        init=init,
        budget_usd=body.budget_usd,
    )
    machine.wrapper = options
    placing = machine.state("placing", description="Waiting for room")
    provisioning = machine.state("provisioning", description="Fetching the Repos")
    attaching = machine.state("attaching", description="Making the Worktrees")
    # The state exists only where it has work, since every state is part of a saved run's fingerprint.
    setting_up = machine.state("setting_up", description="Running the set-up") if options.setup else None
    running = machine.state("running")
    teardown = machine.state("teardown", description="Deleting the Sandbox")
    failing = machine.state("failing", description="Deleting the Sandbox, after a Failure")
    done = machine.final("done", output=lambda context: context.output)
    failed = machine.failure("failed", reason=lambda c: _failure(c).reason, detail=lambda c: _failure(c).detail)

    machine.invoke(WorkspaceStep("lease", options))
    placing.invoke(WorkspaceStep("place", options), input=_plan).on_ok(to=provisioning)
    provisioning.invoke(WorkspaceStep("provision", options)).on_ok(to=attaching)
    attaching.invoke(WorkspaceStep("attach", options), input=_plan).on_ok(to=setting_up or running, do=_keep_attachment)
    if setting_up is not None:
        setting_up.invoke(WorkspaceStep("setup", options)).on_ok(to=running)
    running.invoke(WorkspaceStep("watch", options))
    work = running.invoke(body, id=BODY, input=_input_of_body)
    work.on_ok(to=teardown, do=_keep_output)
    work.on_failure(to=failing, do=_keep_failure)
    delete = WorkspaceStep("delete", options)
    for deleting, end in ((teardown, done), (failing, failed)):
        deletion = deleting.invoke(delete)
        deletion.on_ok(to=end)
        deletion.on_error(to=end)  # The Lease's duty goes on trying.
    return machine


def _plan(context: WorkspaceContext) -> Plan:
    return context.plan


def _failure(context: WorkspaceContext) -> Failure:
    assert context.failure is not None
    return context.failure


def _input_of_body(context: WorkspaceContext) -> dict[str, object]:
    assert context.attachment is not None
    return {INSTANCE_ID: current_run().instance_id, **context.input, "workspace": context.attachment.handles}


def _keep_attachment(context: WorkspaceContext, attachment: JsonValue) -> None:
    context.attachment = AttachedSandbox.model_validate(attachment)


def _keep_output(context: WorkspaceContext, output: object) -> None:
    context.output = as_json(output)


def _keep_failure(context: WorkspaceContext, failure: Failure) -> None:
    context.failure = failure
