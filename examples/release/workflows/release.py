"""Asks CI for a build, hears back by a webhook, and deploys once a person approves.

`building` sends its request and opens its Gate at once. The last line is proved at load: a path to `deploying` with no
approval of its own, such as an automatic retry, makes `jr2 check` and `jr2 serve` refuse this file and print that path.
"""

from pydantic import BaseModel

from jr2_trio import Event, Http, Machine, bearer, secret


class Version(BaseModel):
    version: str


class Release(Version):
    artifact: str = ""
    problem: str = ""


class Built(Event):
    """CI has built and tested this version."""

    artifact: str


class Broken(Event):
    """CI could not build this version."""


class Approve(Event):
    """Deploy it."""


token = bearer(secret("CI_TOKEN"))
build = Http("build", "PUT", "https://ci.example/builds", auth=token, idempotent=True)
deploy = Http("deploy", "POST", "https://ci.example/deployments", auth=token)

machine = Machine("release", context=Release, input=Version)
building, deciding, deploying = machine.state("building"), machine.state("deciding"), machine.state("deploying")
released = machine.final("released", output=lambda release: {"artifact": release.artifact})
unbuilt = machine.failure("unbuilt", reason=lambda release: f"{release.version} was not built")

asked = building.invoke(build, input=lambda release: {"version": release.version})
asked.on_ok()
asked.on_outcome(to=unbuilt)
building.gate(meta=lambda release: {"building": release.version})
building.on(Built, to=deciding).keep(lambda release: release.artifact)
building.on(Broken, to=unbuilt)
building.after("2h", to=unbuilt)

deciding.gate(meta=lambda release: {"artifact": release.artifact, "problem": release.problem})
deciding.on(Approve, to=deploying)
deciding.after("3d", to=machine.failure("expired", reason="nobody approved it"))

deployed = deploying.invoke(deploy, input=lambda release: {"artifact": release.artifact})
deployed.on_ok(to=released)
deployed.on_outcome(to=deciding).keep(lambda release: release.problem, str)

machine.require(deploy, after=Approve)
