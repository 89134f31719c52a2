"""A model that answers at once, in a process of its own, on Anthropic's wire. It needs only the standard library.

The prompt is the script: see `plan`. `ScriptedModel` parses and keeps each request, which would cost more than the
step that is being measured. This one only counts the results in it.
"""

import asyncio  # noqa: TID251
import contextlib
import json
import os
import re
import sys
import time
from pathlib import Path

FINISH = "mcp__jr2__finish"
LINE = "A line of the file that is read.\n"
SAMPLE_EVERY = 10
_PLAN = re.compile(rb"Call (\w+) (\d+) times in (\d+) s")
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_USAGE = {"input_tokens": 100, "output_tokens": 10}  # so that no contender compacts


def plan(tool, steps, seconds):
    """The prompt for `steps` calls of `bash` or `read`, or as many as fit in `seconds`, and then one of `FINISH`."""
    return f"Call {tool} {steps} times in {seconds:.0f} s, and finish."


def tree_usage(root, *, but):
    """CPU seconds and resident bytes of a process and all below it, but for the process `but`."""
    children, stats = {}, {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            fields = stats[int(process.name)] = (process / "stat").read_text().rpartition(")")[2].split()
            children.setdefault(int(fields[1]), []).append(int(process.name))
    tree = [root]
    for pid in tree:
        tree += [child for child in children.get(pid, ()) if child != but]
    ticks = sum(int(field) for pid in tree for field in stats[pid][11:15])
    pages = sum(int(stats[pid][21]) for pid in tree)
    return {"cpu": ticks / os.sysconf("SC_CLK_TCK"), "memory": pages * os.sysconf("SC_PAGE_SIZE")}


class Model:
    def __init__(self):
        self.requests = []
        """For each: when it had come and when it was answered, its size, and at times the contender's usage."""

    async def serve(self, reader, writer):
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
            while head := await reader.readuntil(b"\r\n\r\n"):
                if head.startswith(b"GET"):
                    kind, body, self.requests = "application/json", json.dumps(self.requests), []
                else:
                    kind, body = self.answer(await reader.readexactly(int(_LENGTH.search(head)[1])))
                lines = ["HTTP/1.1 200 OK", f"content-type: {kind}", f"content-length: {len(body)}", "", body]
                writer.write("\r\n".join(lines).encode())

    def answer(self, body):
        seen = {"came": time.monotonic(), "bytes": len(body)}
        self.requests.append(seen)
        tool, steps, seconds = (group.decode() for group in _PLAN.search(body).groups())
        step = body.count(b'"tool_result"')
        if step and (LINE.strip() if tool == "read" else f"ran-{step - 1}-times").encode() not in body:
            sys.exit(f"{tool} did not give its result: {body[-2000:]}")
        if step >= int(steps) or (step > 2 * SAMPLE_EVERY and seen["came"] - self.requests[0]["came"] > int(seconds)):
            tool, arguments = FINISH, {}
        elif tool == "read":  # a new file each time, or it would be taken for a loop
            arguments = {"path": f"file-{step % 10}.txt"}
        else:
            arguments = {"command": f"printf 'ran-%d-times\\n' {step}"}
        if int(steps) and (step % SAMPLE_EVERY == 0 or tool == FINISH):
            seen |= tree_usage(os.getppid(), but=os.getpid())
        reply = _reply({"type": "tool_use", "id": f"call_{step}", "name": tool, "input": arguments})
        streams = b'"stream":true' in body or b'"stream": true' in body
        seen["answered"] = time.monotonic()
        return ("text/event-stream", _streamed(reply)) if streams else ("application/json", json.dumps(reply))


def _reply(call):
    head = {"id": f"msg_{call['id']}", "type": "message", "role": "assistant", "model": "instant"}
    return head | {"content": [call], "stop_reason": "tool_use", "usage": _USAGE}


def _streamed(reply):
    (call,) = reply["content"]
    events = {
        "message_start": {"message": reply | {"content": [], "stop_reason": None}},
        "content_block_start": {"index": 0, "content_block": call | {"input": {}}},
        "content_block_delta": {
            "index": 0,
            "delta": {"type": "input_json_delta", "partial_json": json.dumps(call["input"])},
        },
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": "tool_use"}, "usage": _USAGE},
        "message_stop": {},
    }
    return "".join(f"event: {name}\ndata: {json.dumps({'type': name} | rest)}\n\n" for name, rest in events.items())


async def main():
    server = await asyncio.start_server(Model().serve, "127.0.0.1", 0, backlog=1024, limit=2**22)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # until the trial ends


if __name__ == "__main__":
    asyncio.run(main())
