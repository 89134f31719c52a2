"""How each program is started locally: its settings, its secrets and its environment.

The Harness and the Sandbox's Effector each have a bubblewrap of their own. The Custodian, which holds the
keys, runs beside them on the host. The Instance's programs run no code of an Agent's, and need no bubblewrap.
"""

import contextlib
import os
import threading
from pathlib import Path

from jr2_harness.protocol import effector_settings as effector
from jr2_harness.protocol import harness_settings as harness
from jr2_harness.protocol.custodian_settings import CustodianValues, KeyPair
from jr2_harness.protocol.egress import is_this_machine, target_of
from jr2_trio.authoring.repo_urls import parse_url
from jr2_trio.sandbox import custody, tokens
from jr2_trio.sandbox.pushing import member_urls, push_credentials
from jr2_trio.sandbox.specs import harness_share
from jr2_trio.wire.errors import LoadError

from .kit import compile_libraries
from .programs import Launch
from .supervisor import Service
from .view import View, host_environment, host_python

_STDIN = Path("/dev/stdin")


class Launcher:
    """Its methods block on files, so they are called in threads."""

    def __init__(self, signing_key: bytes, agent_socket: Path) -> None:
        self._key = signing_key
        self._agent_socket = agent_socket
        self._one_at_a_time = threading.Lock()
        self._compiled = False
        self._held: dict[tuple[str, ...], CustodianValues] = {}
        """The last values for each set of held secrets, so that a leaf is not issued again at every start."""

    def launches(self, view: View, service: Service) -> dict[str, Launch]:
        with self._one_at_a_time:
            if view.spec is None:
                view.folder.make()
            if view.isolated and not self._compiled:
                self._compiled = True
                compile_libraries(host_environment())
            roots = custody.trusted_roots(view.config, view.instance)
            if service == "effector":
                return {"effector": self._effector(view, roots)}
            return {"harness": self._harness(view, roots), "custodian": self._custodian(view, roots)}

    def _harness(self, view: View, roots: str) -> Launch:
        spec, run = view.spec, view.inside("run")
        name = spec.name if spec else None
        settings = harness.Settings(
            listen=f"unix:{run}/harness.sock",
            token_sha256=tokens.bearer_digest(tokens.harness_bearer(self._key, name)),
            custodian=f"unix:{run}/control.sock",
            control_secret=tokens.control_stand_in(self._key, name),
            proxy=view.proxy,
            state_dir=Path(run, "conversations"),
            providers={name: each.for_harness() for name, each in view.config.all_providers().items()},
        )
        bundle, env = view.folder / "proxy/ca-bundle.pem", view.program_environment()
        files = {bundle: roots + (_authority(view).certificate if spec and spec.secrets else "")}
        env["SSL_CERT_FILE"] = f"{view.inside('proxy')}/{bundle.name}"
        if spec is not None:
            share = harness_share(spec.size, None)
            settings.confinement = view.confinement()
            settings.host_ports = _host_ports(view) if view.isolated else ()
            settings.installed = {command: each.argv for command, each in view.installed_programs().items()}
            settings.cpus, settings.memory_bytes = spec.size.cpu, share.memory
            hidden = (f"{run}/conversations/{part}" for part in ("programs", "overlays"))
            settings.memory = view.limits(*map(view.inside, ("work", "home", "tmp")), *hidden)
        files[view.folder / "run/settings.json"] = settings.model_dump_json()
        argv = view.python("jr2_harness.harness", f"{run}/settings.json")
        argv = view.enclosed(argv, writable=("work", "home", "tmp", "run"), read_only=("proxy",))
        return Launch(argv, env, files)

    def _custodian(self, view: View, roots: str) -> Launch:
        name, held = (view.spec.name, view.spec.secrets) if view.spec else (None, ())
        settings_file, token_file = (view.folder / f"programs/custodian.{kind}" for kind in ("json", "token"))
        settings = custody.custodian_settings(
            view.config,
            sandbox=name,
            held=held,
            narrowed=view.spec.egress if view.spec else None,
            roots=roots if view.config.ca_bundle else "",
            control=f"unix:{view.folder / 'run/control.sock'}",
            control_secret=tokens.control_stand_in(self._key, name),
            proxy=f"unix:{view.folder / 'proxy/proxy.sock'}",
            # From its working directory, so that it finds the Orchestrator again if the state folder is moved.
            orchestrator=f"unix:{os.path.relpath(self._agent_socket, view.state)}",
            token_file=token_file,
            values=_STDIN,
        )
        values = self._held[held] = custody.custodian_values(
            view.config, held, lambda: _authority(view), previous=self._held.get(held)
        )
        return Launch(
            host_python("jr2_harness.custodian", str(settings_file)),
            host_environment(),
            {settings_file: settings.model_dump_json(), token_file: tokens.sandbox_token(self._key, name)},
            custody.behind_this_proxy(values).model_dump_json(),
            cwd=view.state,
        )

    def _effector(self, view: View, roots: str) -> Launch:
        own = view.inside("effector")
        pushed = [repo for repo in view.spec.repos if repo.slot in view.spec.pushes] if view.spec else []
        attached = view.record.attached if view.record else None
        urls = [url for repo in pushed for url in (repo.url, *member_urls(attached, repo.slot).values())]
        folders = {url: path for url in urls if (path := _origin(url))}
        # A checkout's own submodule stays inside it, since its git folder is found from there.
        outermost = [path for path in folders.values() if not {*path.parents} & {*folders.values()}]
        origins = {f"/run/origins/{number}": path for number, path in enumerate(dict.fromkeys(outermost))}
        local_repos = {
            url: str(inside / path.relative_to(origin))
            for url, path in folders.items()
            for inside, origin in origins.items()
            if view.isolated and path.is_relative_to(origin)
        }
        settings = effector.EffectorSettings(
            listen=f"unix:{own}/effector.sock",
            values=_STDIN,
            scratch=Path(own, "scratch"),
            readable=(*view.interpreter_folders(), *view.tools()) if view.spec else (),
            repos=Path(view.repos),
            local_repos=local_repos,
            limits=view.limits(f"{own}/scratch"),
            landlock_required=view.isolated,
            ca_bundle=Path(own, "ca-bundle.pem") if view.config.ca_bundle else None,
        )
        key = tokens.effector_key(self._key, view.spec.name if view.spec else None)
        pushes = push_credentials(view.config, view.instance, urls, view.state / "repos/known_hosts")
        values = effector.EffectorValues(key=key, secrets=_effector_secrets(view), pushes=pushes)
        argv = view.python("jr2_harness.effector", f"{own}/settings.json")
        argv = view.enclosed(argv, writable=("effector",), read_only=("work",), origins=origins, network=True)
        files = {
            view.folder / "effector/settings.json": settings.model_dump_json(),
            view.folder / "effector/ca-bundle.pem": roots,
        }
        return Launch(argv, view.program_environment(), files, values.model_dump_json())


def _host_ports(view: View) -> tuple[str, ...]:
    listed = (target_of(entry, 0) for entry in view.config.egress if not entry.startswith("*"))
    return tuple(str(target) for target in listed if target.port and is_this_machine(target.host))


def _origin(url: str) -> Path | None:
    """The folder that git means by a local url."""
    repo = parse_url(url)
    folders = (Path(repo.path), Path(f"{repo.path}.git")) if repo.scheme == "file" else ()
    return next((folder for folder in folders if folder.is_dir()), None)


def _authority(view: View) -> KeyPair:
    return custody.stored_authority(view.state / "ca.json")


def _effector_secrets(view: View) -> dict[str, str]:
    """A Sandbox's Effector holds what its body names. The Instance's holds each secret that has a value."""
    if view.spec is not None:
        return {each.name: each.read() for each in view.config.secrets if each.name in view.spec.effector_secrets}
    secrets = {}
    for secret in view.config.secrets:
        with contextlib.suppress(LoadError):  # Only an Effect that names it is refused.
            secrets[secret.name] = secret.read()
    return secrets
