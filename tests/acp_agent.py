"""A small coding agent that speaks ACP, for tests. It needs only Python, so it also runs in a pod.

It asks the model on Anthropic's wire, has one tool of its own, `bash`, and keeps its history in `$JR2_STATE`.
Flags take abilities away: `--no-http` takes MCP servers only on stdio, `--no-resume` forgets its sessions,
`--no-system-prompt` takes no instructions, and `--impatient` gives up on an MCP call after a second.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request
import uuid
from pathlib import Path

FLAGS = set(sys.argv[1:])
STATE = Path(os.environ["JR2_STATE"])
BASH = {"name": "bash", "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}}}
WRITING = threading.Lock()


class Cancelled(Exception):
    pass


def send(**message):
    with WRITING:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def events(url, body, headers, timeout=None):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json", **headers})
    with urllib.request.urlopen(request, timeout=timeout) as answer:
        lines = [line.removeprefix(b"data:").strip() for line in answer]
    return [json.loads(line) for line in lines if line.startswith(b"{")]


class McpClient:
    def __init__(self, server):
        self.server, self.process = server, None
        if "command" in server:
            env = {each["name"]: each["value"] for each in server["env"]}
            argv = [server["command"], *server["args"]]
            self.process = subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.ask("initialize", protocolVersion="2025-06-18")

    def ask(self, method, timeout=None, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        if self.process is None:
            headers = {each["name"]: each["value"] for each in self.server["headers"]}
            return events(self.server["url"], message, headers, timeout)[-1]["result"]
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())["result"]


class Session:
    def __init__(self, params):
        self.id = params.get("sessionId") or uuid.uuid4().hex
        self.file = STATE / f"{self.id}.json"
        self.messages = json.loads(self.file.read_text()) if "sessionId" in params else []
        self.system = "".join(block["text"] for block in params.get("systemPrompt", {}).get("content", ()))
        self.tools, self.served = [BASH], {}
        for server in params["mcpServers"]:
            client = McpClient(server)
            for tool in client.ask("tools/list")["tools"]:
                name = f"mcp__{server['name']}__{tool['name']}"
                self.tools.append({"name": name, "input_schema": tool["inputSchema"]})
                self.served[name] = client, tool["name"]
        self.inbox, self.permissions = queue.Queue(), queue.Queue()

    def add(self, role, *blocks):
        self.messages.append({"role": role, "content": blocks})
        self.file.write_text(json.dumps(self.messages))

    def unless_cancelled(self, work, *arguments):
        def run(inbox):
            try:
                inbox.put(work(*arguments))
            except Exception as error:
                inbox.put(error)

        threading.Thread(target=run, args=[self.inbox], daemon=True).start()
        if isinstance(result := self.inbox.get(), Exception):
            raise result
        return result

    def prompt(self, id, params):
        self.add("user", *params["prompt"])
        try:
            while calls := self.think():
                results = {call["id"]: "Cancelled." for call in calls}
                try:
                    for call in calls:
                        results[call["id"]] = self.unless_cancelled(self.run, call)
                finally:
                    blocks = [{"type": "tool_result", "tool_use_id": i, "content": r} for i, r in results.items()]
                    self.add("user", *blocks)
            send(id=id, result={"stopReason": "end_turn", "usage": {"totalTokens": 0}})
        except Cancelled:
            send(id=id, result={"stopReason": "cancelled"})
        except urllib.error.HTTPError as error:
            send(id=id, error={"code": -32603, "message": error.read().decode()})

    def think(self):
        body = {"model": "any", "stream": True, "system": self.system, "messages": self.messages, "tools": self.tools}
        url, headers = f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages", {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
        blocks = []
        for event in self.unless_cancelled(events, url, body | {"max_tokens": 1000}, headers):
            if event["type"] == "content_block_start":
                blocks.append(event["content_block"])
            elif event["type"] == "content_block_delta":
                for key in event["delta"].keys() - {"type"}:
                    blocks[-1][key] = blocks[-1].get(key, "") + event["delta"][key]
        calls = [block for block in blocks if block["type"] == "tool_use"]
        for call in calls:
            call["input"] = json.loads(call.pop("partial_json"))
        self.add("assistant", *blocks)
        return calls

    def update(self, kind, call, **fields):
        update = {"sessionUpdate": kind, "toolCallId": call["id"], **fields}
        send(method="session/update", params={"sessionId": self.id, "update": update})

    def run(self, call):
        self.update("tool_call", call, title=call["name"], status="in_progress")
        text = self.bash(**call["input"]) if call["name"] == "bash" else self.call_server(call)
        self.update("tool_call_update", call, status="completed", _meta={"terminal_output": {"data": text}})
        return text

    def bash(self, command):
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("reject_once", "allow_once")]
        send(id="may-i", method="session/request_permission", params={"sessionId": self.id, "options": options})
        if self.permissions.get() != {"outcome": "selected", "optionId": "allow_once"}:
            return "Not permitted."
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(["sh", "-c", command], text=True, **options).stdout or "No output."

    def call_server(self, call):
        client, name = self.served[call["name"]]
        try:
            result = client.ask("tools/call", 1 if "--impatient" in FLAGS else None, name=name, arguments=call["input"])
        except TimeoutError:
            return "The call timed out."
        return result["content"][0]["text"]


def main():
    abilities = {"resume": "--no-resume", "systemPrompt": "--no-system-prompt"}
    capabilities = {
        "mcpCapabilities": {"http": "--no-http" not in FLAGS},
        "sessionCapabilities": {name: {} for name, flag in abilities.items() if flag not in FLAGS},
    }
    session = None
    for message in map(json.loads, sys.stdin):
        id, params = message.get("id"), message.get("params")
        match message.get("method"):
            case "initialize":
                send(id=id, result={"protocolVersion": 1, "agentCapabilities": capabilities})
            case "session/new" | "session/resume":
                try:
                    session = Session(params)
                except FileNotFoundError:
                    send(id=id, error={"code": -32002, "message": "no such session"})
                else:
                    send(id=id, result={"sessionId": session.id})
            case "session/prompt":
                session.inbox = queue.Queue()
                threading.Thread(target=session.prompt, args=[id, params], daemon=True).start()
            case "session/cancel":
                session.inbox.put(Cancelled())
            case None:
                session.permissions.put(message["result"]["outcome"])
    os.kill(os.getpid(), signal.SIGKILL)  # a thread may be in the middle of a request


if __name__ == "__main__":
    main()
