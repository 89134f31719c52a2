"""`POST /worktrees/attach` and `/worktrees/diff`, since a pod is reached only by its Harness."""

import subprocess
import sys

from jr2_harness.processes.confine import open_confined
from jr2_harness.protocol.confinement import Confinement
from jr2_harness.scripts import worktrees
from jr2_harness.serving import ErrorReply, ProgramReply, ProgramRequest, ProgramRoutes


def mount_worktrees(routes: ProgramRoutes, confinement: Confinement) -> None:
    @routes.post("/worktrees/{verb}")
    async def run(request: ProgramRequest) -> ProgramReply:
        verb = request.params["verb"]
        if verb not in ("attach", "diff"):
            raise ErrorReply(404, "no such route")
        async with open_confined(
            confinement,
            [sys.executable, "-I", "-S", worktrees.__file__, verb],
            access="write" if verb == "attach" else "read",
            stdin=subprocess.PIPE,
            stderr=sys.stderr.fileno(),
        ) as process:
            assert process.stdin is not None
            assert process.stdout is not None
            async with process.stdin:
                await process.stdin.send_all(request.body)
            answer = b"".join([chunk async for chunk in process.stdout])
            if code := await process.wait():
                raise ErrorReply(500, f"the {verb} ended with code {code}; the Harness's log says why")
        return ProgramReply(200, answer, {"content-type": "application/json"})
