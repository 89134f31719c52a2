"""Building with docker, podman or buildah."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import trio
from pydantic import ByteSize, TypeAdapter

from jr2_trio.cluster import names
from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.images.recipes import BUILT_REF, Recipe

TOOLS = ("docker", "podman", "buildah")

_KERNEL_NAMES = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}
_LOOPBACK = ("localhost", "127.0.0.1")
_SHOWN_LINES = 30


class ToolFailed(ClusterError):
    """A program on this machine exited with an error."""


async def run_tool(*argv: str | Path) -> str:
    """Its standard output. A failure carries the end of all that it printed."""
    try:
        done = await trio.run_process(
            argv, stdin=subprocess.DEVNULL, capture_stdout=True, capture_stderr=True, check=False
        )
    except FileNotFoundError:
        raise ToolFailed(f"{argv[0]} is not on PATH. Install it.") from None
    if done.returncode:
        lines = (done.stdout + done.stderr).decode(errors="replace").splitlines()[-_SHOWN_LINES:]
        raise ToolFailed("\n  ".join([f"`{argv[0]} {argv[1]}` exited with {done.returncode}:", *lines]))
    return done.stdout.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class Builder:
    tool: str

    async def user(self, ref: str) -> str | None:
        """The image's USER, empty if it states none; None if the image is not on this machine."""
        command = ["image", "inspect", "--format", "{{.Config.User}}"]
        if self.tool == "buildah":
            command = ["inspect", "--type", "image", "--format", "{{.OCIv1.Config.User}}"]
        try:
            return (await run_tool(self.tool, *command, ref)).strip()
        except ToolFailed:
            return None

    async def build(self, recipe: Recipe, ref: str, platform: str) -> None:
        await self._build(recipe, [platform], "--tag", ref)

    async def push(self, recipe: Recipe, ref: str, platforms: Sequence[str]) -> None:
        """Push what `build` made for the first platform, after building for the others."""
        # docker itself takes a registry on loopback to be plain HTTP.
        on_loopback = self.tool != "docker" and ref.partition("/")[0].partition(":")[0] in _LOOPBACK
        options = ["--tls-verify=false"] if on_loopback else []
        if len(platforms) == 1:
            await run_tool(self.tool, "push", *options, ref)
        elif self.tool == "docker":
            await self._build(recipe, platforms, "--tag", ref, "--push")
        else:
            manifest = f"localhost/{recipe.name}:{recipe.digest}.list"
            await self._build(recipe, platforms, "--manifest", manifest)
            await run_tool(self.tool, "manifest", "push", "--all", "--rm", *options, manifest, f"docker://{ref}")

    async def save(self, ref: str, archive: Path) -> None:
        if self.tool == "buildah":
            await run_tool(self.tool, "push", ref, f"docker-archive:{archive}:{ref}")
        else:
            await run_tool(self.tool, "save", "--output", archive, ref)

    async def built_images(self) -> dict[str, int]:
        """The size in bytes of each image on this machine that jr2 built, by ref."""
        name = "{{.Name}}" if self.tool == "buildah" else "{{.Repository}}"
        listing = await run_tool(
            self.tool,
            "images",
            "--filter",
            f"label={names.KIND_LABEL}",
            "--format",
            name + ":{{.Tag}} {{.Size}}",
        )
        rows = (line.partition(" ") for line in listing.splitlines())
        sizes = TypeAdapter(ByteSize)
        return {ref: sizes.validate_python(size.strip()) for ref, _, size in rows if BUILT_REF.fullmatch(ref)}

    async def remove(self, ref: str) -> None:
        await run_tool(self.tool, "rmi", ref)

    async def require_platforms(self, platforms: Sequence[str]) -> None:
        for wanted in platforms:
            if not await self._can_run(wanted):
                raise ClusterError(
                    f"{self.tool} cannot run {wanted} programs on this machine, so it cannot build for it. "
                    "Install qemu-user-static, or leave it out of the platforms."
                )

    async def _can_run(self, wanted: str) -> bool:
        kernel_name = _KERNEL_NAMES[wanted]
        # Elsewhere than on Linux, the tool's own virtual machine comes with an emulator.
        if sys.platform != "linux" or platform.machine() == kernel_name:
            return True
        if self.tool == "docker":
            return wanted in await run_tool(self.tool, "buildx", "inspect", "--bootstrap")
        return await trio.Path(f"/proc/sys/fs/binfmt_misc/qemu-{kernel_name}").exists()

    async def _build(self, recipe: Recipe, platforms: Sequence[str], *output: str) -> None:
        command = ["buildx", "build"] if "--push" in output else ["build"]
        cache = [] if self.tool == "docker" else ["--layers"]
        labels = [f"--label={name}={value}" for name, value in recipe.labels.items()]
        await run_tool(self.tool, *command, *cache, "--platform", ",".join(platforms), *labels, *output, recipe.context)


async def find_builder() -> Builder:
    """The tool that JR2_BUILDER names, or else the first that is installed and answers."""
    if chosen := os.environ.get("JR2_BUILDER"):
        if chosen not in TOOLS:
            raise ClusterError(f"JR2_BUILDER is {chosen!r}; give one of {', '.join(TOOLS)}.")
        return Builder(chosen)
    failures = []
    for tool in filter(shutil.which, TOOLS):
        try:
            await run_tool(tool, "info")
        except ToolFailed as failure:
            failures.append(f"\n  {tool}: {str(failure).splitlines()[-1].strip()}")
        else:
            return Builder(tool)
    raise ClusterError("Images need docker, podman or buildah, and none works here." + "".join(failures))
