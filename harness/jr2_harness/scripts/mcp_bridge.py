"""An MCP server on stdio that passes each message to the Harness, for a program that takes no server by URL.

JR2_TURN_TOKEN=... python -I -S mcp_bridge.py URL
"""

import os
import sys
import threading
import urllib.request

_WRITING = threading.Lock()


def _pass_on(url: str, message: bytes) -> None:
    headers = {"authorization": f"Bearer {os.environ['JR2_TURN_TOKEN']}", "content-type": "application/json"}
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(urllib.request.Request(url, message, headers)) as answer:
        for line in answer:
            # An answer is one JSON object, or an event stream with one on each data line.
            if (data := line.removeprefix(b"data:").strip()).startswith(b"{"):
                with _WRITING:
                    sys.stdout.buffer.write(data + b"\n")
                    sys.stdout.buffer.flush()


def main(url: str) -> None:
    for message in filter(bytes.strip, sys.stdin.buffer):
        threading.Thread(target=_pass_on, args=(url, message), daemon=True).start()


if __name__ == "__main__":
    main(sys.argv[1])
