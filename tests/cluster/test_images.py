"""Tags, and what the image tools are told. docker, podman and kind are scripts here; buildah is real in `live/`."""

import os

import pytest

from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.images import builder
from jr2_trio.cluster.images.delivery import ImageDelivery, choose_platforms
from jr2_trio.cluster.images.pins import installed_versions, instance_requirements, kit_requirements
from jr2_trio.cluster.images.recipes import BUILT_REF, folder_digest, sandbox_recipe
from jr2_trio.cluster.sweep import unused_on_node
from jr2_trio.wire.errors import LoadError

AMD, ARM = "linux/amd64", "linux/arm64"


@pytest.fixture
def context(tmp_path):
    folder = tmp_path / "My Image"
    folder.mkdir()
    (folder / "Dockerfile").write_text("FROM scratch\n")
    return folder


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """Puts scripts, and nothing else, on PATH. Gives a function that returns their calls."""
    folder, log = tmp_path / "bin", tmp_path / "calls"
    folder.mkdir()
    log.touch()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("JR2_BUILDER", raising=False)
    monkeypatch.setattr(builder.sys, "platform", "darwin")

    def install(**scripts):
        for name, script in scripts.items():
            (folder / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {log}\n{script}\n')
            (folder / name).chmod(0o755)
        return lambda: log.read_text().splitlines()

    return install


LACKS_THE_IMAGE = 'test "$2" != inspect'


def test_a_tag_follows_contents_names_links_and_modes_but_not_times(context):
    seen = [folder_digest(context)]
    os.utime(context / "Dockerfile", (0, 0))
    assert folder_digest(context) == seen[0]
    for change in (
        lambda: (context / "run").write_text("a"),
        lambda: (context / "run").write_text("b"),
        lambda: (context / "run").chmod(0o755),
        lambda: (context / "run").rename(context / "start"),
        lambda: (context / "link").symlink_to("start"),
    ):
        change()
        seen.append(folder_digest(context))
    assert len(set(seen)) == len(seen)
    ref = sandbox_recipe(context, "app").ref("host/team", [ARM, AMD])
    assert ref == f"host/team/jr2-sandbox-app-my-image:{seen[-1]}-amd64-arm64"
    assert BUILT_REF.fullmatch(ref)


def test_the_kit_is_pinned_to_what_is_installed_without_what_no_pod_uses():
    pinned = {line.partition("==")[0] for line in installed_versions(kit_requirements())}
    assert {"trio", "sniffio", "mcp"} <= pinned
    assert not pinned & {"kubernetes", "mypy", "pytest", "jr2-trio"}


def test_an_instances_dependencies_are_read_as_people_save_them(tmp_path):
    (tmp_path / "pyproject.toml").write_bytes(b'\xef\xbb\xbf[project]\r\ndependencies = ["JR2_Trio>=0", "rich>=1"]\r\n')
    assert [str(each) for each in instance_requirements(tmp_path)] == ["rich>=1"]
    (tmp_path / "pyproject.toml").write_text('[project]\ndependencies = ["not a requirement"]')
    with pytest.raises(LoadError, match=r"pyproject\.toml cannot be read"):
        instance_requirements(tmp_path)


async def test_without_a_registry_an_image_is_loaded_into_kind_by_the_first_tool_that_answers(context, tools):
    calls = tools(docker="echo no engine >&2; exit 1", podman=LACKS_THE_IMAGE, kind="")
    delivery, recipe = ImageDelivery(None, "dev", [AMD], print), sandbox_recipe(context, "app")
    await delivery.deliver(recipe)
    [build] = (call for call in calls() if call.startswith("podman build"))
    assert (
        f"--platform {AMD} --label=jr2.dev/kind=sandbox --label=jr2.dev/instance=app --tag {delivery.ref(recipe)}"
        in build
    )
    assert [call for call in calls() if call.startswith("kind load image-archive") and call.endswith("--name dev")]


async def test_an_image_that_is_here_is_pushed_without_a_build_unless_forced(context, tools):
    calls = tools(docker="echo 1000")
    recipe = sandbox_recipe(context, "app")
    assert await ImageDelivery("host", None, [AMD], print).deliver(recipe) == "1000"
    assert {call.split()[1] for call in calls()} == {"info", "image", "push"}
    await ImageDelivery("host", None, [AMD, ARM], print, force=True).deliver(recipe)
    assert [
        call for call in calls() if call.startswith(f"docker buildx build --platform {AMD},{ARM}") and "--push" in call
    ]


@pytest.mark.parametrize(("kind", "platforms"), [(None, [AMD]), ("dev", [AMD, ARM])])
async def test_with_no_way_to_the_nodes_nothing_is_built(context, tools, kind, platforms):
    calls = tools(docker="")
    with pytest.raises(ClusterError, match=r"Cluster\(registry="):
        await ImageDelivery(None, kind, platforms, print).deliver(sandbox_recipe(context, "app"))
    assert calls() == []


@pytest.mark.parametrize("registry", ["", "https://host", "host/team/", "host/Team", "me:canary@host"])
def test_a_registry_that_no_tool_would_take_is_refused_before_any_build(registry):
    with pytest.raises(ClusterError, match=r"such as ghcr\.io/acme") as refusal:
        ImageDelivery(registry, None, [AMD], print)
    assert "canary" not in str(refusal.value)


async def test_a_failed_build_shows_the_tools_own_words(context, tools):
    tools(docker='test "$1" = info || { echo "no such base" >&2; exit 1; }')
    with pytest.raises(ClusterError, match="`docker build` exited with 1:\n  no such base"):
        await ImageDelivery("host", None, [AMD], print).deliver(sandbox_recipe(context, "app"))


def test_platforms_that_jr2_does_not_build_for_are_reported():
    said = []
    assert choose_platforms({ARM, "windows/amd64"}, said.append) == [ARM]
    assert "windows/amd64" in said[0]
    with pytest.raises(ClusterError, match="No usable node"):
        choose_platforms({"linux/s390x"}, said.append)


def test_a_nodes_image_goes_only_if_every_tag_is_ours_and_unused():
    used, old, older = (f"localhost/jr2-kit:{digit * 12}-amd64" for digit in "123")
    tags = {"a": [used], "b": [old], "c": [older, used], "d": [older, "docker.io/library/mine:1"], "e": None}
    listing = {"images": [{"id": id, "repoTags": each, "size": "5"} for id, each in tags.items()]}
    assert [image.id for image in unused_on_node(listing, {used})] == ["b"]
