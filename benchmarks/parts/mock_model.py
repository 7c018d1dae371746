"""A loopback Messages API that fills in any schema and counts characters. It is bare, to leave the CPU to its clients.

Every tool gets rationales of the same length. A prefix marked for caching is billed at 1.25 times until its first
reply has been sent, and at 0.1 times from then on. GET /take returns the counts, and clears them and the cache.
"""

import asyncio
import json
import subprocess
import sys
import urllib.request
from collections import Counter
from contextlib import contextmanager

RATIONALE = ("The response restates what the retrieved passages say and adds nothing of its own. " * 3)[:200]
CHARS_PER_TOKEN = 4
SHORTEST_CACHED_CHARS = 512 * CHARS_PER_TOKEN


def _compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False) if value else ""


def _text(content):
    return "".join(block["text"] for block in content) if isinstance(content, list) else content or ""


def _instance(schema, root):
    if "$ref" in schema:
        return _instance(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "properties" in schema:
        return {name: _instance(part, root) for name, part in schema["properties"].items()}
    return schema["enum"][0] if "enum" in schema else RATIONALE


class MockModel:
    def __init__(self, latency):
        self._latency = latency
        self._counts, self._cached, self._in_flight, self._batch = Counter(), set(), 0, []

    async def _message(self, request, latency):
        system, tool = request.get("system"), (request.get("tools") or [None])[0]
        prefix = _compact(request.get("tools")) + _compact(request.get("output_config")) + _text(system)
        marked = isinstance(system, list) and "cache_control" in system[-1] and len(prefix) >= SHORTEST_CACHED_CHARS
        chars = Counter(fresh=sum(len(_text(message["content"])) for message in request["messages"]))
        chars["fresh" if not marked else "read" if prefix in self._cached else "written"] += len(prefix)
        self._in_flight += 1
        self._counts["peak_in_flight"] = max(self._counts["peak_in_flight"], self._in_flight)
        await asyncio.sleep(latency)
        self._in_flight -= 1
        self._cached.add(prefix)
        schema = tool["input_schema"] if tool else request["output_config"]["format"]["schema"]
        text = _compact(value := _instance(schema, schema))
        self._counts.update(chars, calls=1, output=len(text))
        call = tool and {"type": "tool_use", "id": "toolu_mock", "name": tool["name"], "input": value}
        return {
            "id": "msg_mock",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": [call or {"type": "text", "text": text}],
            "stop_reason": "tool_use" if tool else "end_turn",
            "usage": {
                "input_tokens": chars["fresh"] // CHARS_PER_TOKEN,
                "cache_read_input_tokens": chars["read"] // CHARS_PER_TOKEN,
                "cache_creation_input_tokens": chars["written"] // CHARS_PER_TOKEN,
                "output_tokens": len(text) // CHARS_PER_TOKEN,
            },
        }

    async def _answer(self, path, body):
        if path == "/v1/messages":
            return _compact(await self._message(json.loads(body), self._latency))
        if path == "/v1/messages/batches":
            self._batch = []
            for item in json.loads(body)["requests"]:
                result = {"type": "succeeded", "message": await self._message(item["params"], 0)}
                self._batch.append(_compact({"custom_id": item["custom_id"], "result": result}))
            return '{"id": "msgbatch_mock"}'
        if path.endswith("/results"):
            return "\n".join(self._batch)
        counts, self._counts, self._cached = self._counts, Counter(), set()
        return json.dumps(counts)

    async def serve(self, reader, writer):
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
                headers = dict(line.lower().split(":", 1) for line in lines if line)
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                data = (await self._answer(first.split()[1].partition("?")[0], body)).encode()
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n")
                writer.write(b"content-length: %d\r\n\r\n%s" % (len(data), data))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


@contextmanager
def running(latency):
    """The address of a mock in a process of its own."""
    with subprocess.Popen([sys.executable, __file__, str(latency)], stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.terminate()


def take_counts(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/take") as response:
        return Counter(json.load(response))


async def _main(latency):
    server = await asyncio.start_server(MockModel(latency).serve, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main(float(sys.argv[1])))
