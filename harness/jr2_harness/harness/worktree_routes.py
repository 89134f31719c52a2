"""`POST /worktrees/<verb>` runs the script of that verb, since a pod is reached only by its Harness."""

import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from jr2_harness.processes.confine import open_confined
from jr2_harness.protocol.confinement import Confinement
from jr2_harness.scripts import capture, contents, restore, worktrees
from jr2_harness.serving import Answer, ErrorReply, ProgramReply, ProgramRequest, ProgramRoutes, Stream

_SCRIPTS = {"attach": worktrees, "fill": contents, "survey": capture, "pack": capture, "restore": restore}
_ROOT = str(Path(capture.__file__).parents[2])
_MAIN = "import runpy, sys; sys.path.append(sys.argv.pop(1)); runpy.run_module(sys.argv.pop(1), run_name='__main__')"


def mount_worktrees(routes: ProgramRoutes, confinement: Confinement) -> None:
    @routes.post("/worktrees/{verb}")
    async def run(request: ProgramRequest) -> Answer:
        verb = request.params["verb"]
        if verb not in _SCRIPTS:
            raise ErrorReply(404, "no such route")

        async def write(send: Callable[[bytes], Awaitable[None]]) -> None:
            async with open_confined(
                confinement,
                [sys.executable, "-I", "-S", "-c", _MAIN, _ROOT, _SCRIPTS[verb].__name__, verb],
                access="read" if _SCRIPTS[verb] is capture else "write",
                stdin=subprocess.PIPE,
                stderr=sys.stderr.fileno(),
            ) as process:
                assert process.stdin is not None
                assert process.stdout is not None
                async with process.stdin:
                    await process.stdin.send_all(request.body)
                async for chunk in process.stdout:
                    await send(bytes(chunk))
                if code := await process.wait():
                    raise ErrorReply(500, f"the {verb} ended with code {code}; the Harness's log says why")

        if verb == "pack":
            return Stream(write)
        answer = bytearray()

        async def collect(chunk: bytes) -> None:
            answer.extend(chunk)

        await write(collect)
        return ProgramReply(200, bytes(answer), {"content-type": "application/json"})
