"""Taking things away. This comes last, since it takes away the Instance."""

import json

import trio

from conformance.orchestrators import eventually
from jr2_trio.cluster.images.builder import find_builder
from jr2_trio.cluster.kube import kinds


def built_images():
    async def listed():
        return set(await (await find_builder()).built_images())

    return trio.run(listed)


def test_gc_deletes_the_repos_that_are_neither_bound_nor_recent_and_no_image_in_use(jr2):
    def repos():
        return {repo["url"]: repo["bound"] for repo in jr2.http.get("/repos").json()["repos"]}

    jr2.admin.create(kinds.REPO, "live", kinds.REPO.new("spare", spec={"url": "/absent"}))
    in_use = {about["ref"] for name, about in json.loads(jr2.cli("version", "--json").stdout).items() if "ref" in about}
    before = repos()
    assert "unused Repo in live: /absent" not in jr2.cli("gc").stderr
    assert "unused Repo in live: /absent" in jr2.cli("gc", "--repo-ttl", "0s", "--dry-run").stderr
    assert repos() == before
    assert jr2.cli("gc", "--repo-ttl", "0s").returncode == 0
    assert list(repos().values()) == [True]
    assert built_images() == in_use


def test_up_deletes_what_no_workflow_needs_any_more(jr2):
    (jr2.root / "workflows" / "notify.py").unlink()
    assert "deleted Deployment jr2-instance-effector" in jr2.up()
    assert jr2.admin.get(kinds.SECRET, "live", "jr2-instance-effector") is None
    assert "notify" not in [workflow["name"] for workflow in jr2.http.get("/workflows").json()]


def ours(admin):
    """Every object on the cluster, of any kind, that mentions jr2 or the Instance's namespace."""
    groups = [
        "/api/v1",
        *(f"/apis/{g['preferredVersion']['groupVersion']}" for g in admin.call("GET", "/apis")["groups"]),
    ]
    return [
        f"{resource['name']}/{body['metadata']['name']}"
        for group in groups
        if "jr2" not in group
        for resource in admin.call("GET", group)["resources"]
        if "list" in resource["verbs"] and resource["name"] not in ("nodes", "events")
        for body in admin.call("GET", f"{group}/{resource['name']}")["items"]
        if "jr2" in (text := json.dumps(body)) or '"live"' in text
    ]


def test_down_asks_first_and_with_all_leaves_nothing_of_ours(jr2):
    assert jr2.cli("down", stdin="n\n").returncode == 1
    assert "customresourcedefinitions/sandboxes.core.jr2.dev" in ours(jr2.admin)

    done = jr2.slow_cli("down", "--all", stdin="y\n")
    assert done.returncode == 0, done.stderr
    assert "runs (0 live) and Workspaces (0)" in done.stderr
    assert "The nodes keep copies of the Repos in /var/lib/jr2/live/repos" in done.stderr
    eventually(lambda: not ours(jr2.admin), lambda: f"these to go: {ours(jr2.admin)}")
    assert built_images() == set()
    again = jr2.cli("down", "--yes")
    assert (again.returncode, "not deployed here" in again.stderr) == (1, True)
