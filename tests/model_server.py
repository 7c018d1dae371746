"""A loopback server that speaks the Anthropic Messages API, holds requests to its rules, and fails on demand.

model_server.no_marker = "made up"                      # "no" for traces that contain this text, else "yes"
model_server.rate = lambda call, name: "no" if name == "safety" else "yes"       # or verdict by verdict
model_server.fail(error(529), times=2)                  # the next two calls
model_server.fail(refusal(), when="poison")             # every call whose trace contains this text
model_server.calls                                      # what was received
model_server.batches                                    # see model_batches.py

On a scale, "yes" stands for the highest rating and "no" for the lowest. The server also answers at the paths of Bedrock
and Vertex, and at `url + "/v1"` as an OpenAI-compatible server, where it asks for no key.
"""

import asyncio
import json
import math
import re
import threading
import time
from dataclasses import dataclass, field

import pytest
from aiohttp import web

from tests.model_batches import Batches
from tests.model_dialects import as_chat_completion, as_messages_request

KEY = "sk-ant-dummy-key-for-tests"
CHARS_PER_TOKEN = 4
SHORTEST_CACHED_TOKENS = 512
UNSUPPORTED_KEYWORDS = {"minimum", "maximum", "minLength", "maxLength", "maxItems"}
NO_EFFORT = ("claude-haiku-4-5",)
ALWAYS_THINKS = ("claude-opus-5-5", "claude-sonnet-5-5", "claude-opus-5-6", "claude-sonnet-5-6", "claude-fable")


@dataclass
class Call:
    body: dict
    headers: dict
    path: str = ""
    chat: dict | None = None  # the body as it was sent, if that was to /chat/completions
    query: dict = field(default_factory=dict)
    time: float = field(default_factory=time.monotonic)
    status: int | None = None
    usage: dict | None = None

    @property
    def system(self):
        return _text(self.body.get("system"))

    @property
    def prompt(self):
        return "".join(_text(message["content"]) for message in self.body["messages"])

    @property
    def schema(self):
        return self.body.get("output_config", {}).get("format", {}).get("schema")

    @property
    def verdict_names(self):
        listed = re.search(r"Its keys are exactly (.*?)\.", self.system)
        return list(self.schema["properties"]) if self.schema else listed[1].split(", ") if listed else []

    def on_its_scale(self, rating):
        if self.schema:
            scale = self.schema["$defs"]["verdict"]["properties"]["rating"]["enum"]
        else:
            scale = list(map(json.loads, re.search(r'"rating": (.*)}\.$', self.system)[1].split(" or ")))
        return rating if "yes" in scale else {"yes": max(scale), "no": min(scale)}.get(rating, rating)


@dataclass
class Fault:
    """What to do in place of a good reply."""

    status: int = 200
    body: object = None
    headers: dict = field(default_factory=dict)
    stop_reason: str = "end_turn"
    rewrite: object = None  # from the good reply's verdicts to the text to send
    delay: float = 0.0
    drop: bool = False


def error(status, message="Something went wrong.", *, code=None, retry_after=None):
    kinds = {400: "invalid_request", 401: "authentication", 402: "billing", 404: "not_found", 429: "rate_limit"}
    detail = {"type": f"{kinds.get(status, 'api')}_error", "message": message}
    if code:
        detail["details"] = {"error_code": code}
    headers = {} if retry_after is None else {"retry-after": str(retry_after)}
    return Fault(status, {"type": "error", "error": detail}, headers)


def refusal():
    return Fault(stop_reason="refusal", rewrite=lambda verdicts: "")


def cut_off():
    return Fault(stop_reason="max_tokens", rewrite=lambda verdicts: json.dumps(verdicts)[:20])


def says(text):
    return Fault(rewrite=lambda verdicts: text)


def _text(content):
    return "".join(block["text"] for block in content) if isinstance(content, list) else content or ""


def _schema_problem(node):
    if unsupported := UNSUPPORTED_KEYWORDS & set(node):
        return f"{unsupported.pop()} is not supported"
    if node.get("type") == "object":
        if node.get("additionalProperties") is not False:
            return "additionalProperties must be false"
        if set(node["required"]) != set(node["properties"]):
            return "too many optional parameters"
        if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in node["properties"]):
            return "a property name is not valid"
    children = [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
    return next(filter(None, map(_schema_problem, children)), None)


class ModelServer:
    def __init__(self):
        self.calls = []
        self.latency = 0.0
        self.no_marker = None
        self.rate = lambda call, name: "no" if self.no_marker and self.no_marker in call.prompt else "yes"
        self.context_tokens = 1_000_000
        self.in_flight = self.peak_in_flight = 0
        self.batches = Batches(self, Call, error)
        self._faults = []
        self._cached = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = self._run(self._start())

    def fail(self, fault, *, times=math.inf, when="", seconds=math.inf):
        """Answer with `fault`. `when` is text in the trace, or a function of the call."""
        applies = when if callable(when) else lambda call: when in call.prompt
        self._faults.append({"fault": fault, "times": times, "applies": applies, "seconds": seconds})

    def recover(self):
        self._faults.clear()

    def close(self):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=256 * 2**20)
        for path in ("v1/messages", "model/{model}/invoke", "models/{model}:rawPredict", "chat/completions"):
            app.router.add_post("/{prefix:.*}" + path, self._handle)
        self.batches.add_routes(app.router)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, request):
        sent, headers = await request.json(), {name.lower(): value for name, value in request.headers.items()}
        if request.path.endswith("/chat/completions"):
            call = Call(as_messages_request(sent), headers, request.path, sent, dict(request.query))
        else:
            call = Call({"model": request.match_info.get("model"), **sent}, headers, request.path)
        self.calls.append(call)
        fault = self.fault_for(call)
        cache_hit = self.is_cached(call)  # an entry is usable only once its first reply has begun
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            await asyncio.sleep(fault.delay + (self.latency if fault.status == 200 else 0))
        finally:
            self.in_flight -= 1
        call.status = None if fault.drop else fault.status
        if fault.body is not None or fault.drop:
            return await self.respond(request, fault)
        message = self.message(call, fault, cache_hit)
        return web.json_response(as_chat_completion(message) if call.chat else message)

    async def respond(self, request, fault):
        if fault.drop:
            request.transport.abort()
            return web.Response()
        if isinstance(fault.body, str):
            return web.Response(text=fault.body, status=fault.status, content_type="text/html")
        return web.json_response(fault.body, status=fault.status, headers=fault.headers)

    def fault_for(self, call):
        return (
            (None if call.chat else self.bad_key(call.headers)) or self._breach(call) or self._scripted(call) or Fault()
        )

    def bad_key(self, headers):
        sent_key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        signed = sent_key.startswith(f"AWS4-HMAC-SHA256 Credential={KEY}/")
        return None if sent_key == KEY or signed else error(401, f"invalid key: {sent_key}")

    def is_cached(self, call):
        return self._prefix(call) in self._cached

    def _scripted(self, call):
        for rule in self._faults:
            if rule["times"] > 0 and rule["applies"](call):
                if call.time > rule.setdefault("until", call.time + rule["seconds"]):
                    continue
                rule["times"] -= 1
                return rule["fault"]
        return None

    def _breach(self, call):
        body = call.body
        tokens = len(call.system + call.prompt) // CHARS_PER_TOKEN
        thinking = body.get("thinking", {}).get("type")
        problems = {
            "sampling parameters are not supported": {"temperature", "top_p", "top_k"} & set(body),
            "prefill is not supported": body["messages"][-1]["role"] != "user",
            "messages must not be empty": not call.prompt.strip(),
            "this model does not support the effort parameter": (
                "effort" in body.get("output_config", {}) and body["model"].startswith(NO_EFFORT)
            ),
            f"thinking.type {thinking} is not supported": thinking and body["model"].startswith(ALWAYS_THINKS),
            f"prompt is too long: {tokens} tokens > {self.context_tokens} maximum": tokens > self.context_tokens,
        }
        problem = next((text for text, found in problems.items() if found), None) or _schema_problem(call.schema or {})
        return error(400, problem) if problem else None

    def _prefix(self, call):
        system = call.body.get("system")
        marked = isinstance(system, list) and system[-1].get("cache_control")
        prefix = json.dumps(call.schema) + call.system
        return prefix if marked and len(prefix) >= SHORTEST_CACHED_TOKENS * CHARS_PER_TOKEN else ""

    def message(self, call, fault, cache_hit):
        verdicts = {
            name: {"rationale": f"Why for {name}.", "rating": call.on_its_scale(self.rate(call, name))}
            for name in call.verdict_names
        }
        text = (fault.rewrite or json.dumps)(verdicts)
        prefix = self._prefix(call)
        self._cached.add(prefix)
        cached = len(prefix) // CHARS_PER_TOKEN
        schema = json.dumps(call.schema) if call.schema else ""
        call.usage = {
            "input_tokens": len(schema + call.system + call.prompt) // CHARS_PER_TOKEN - cached,
            "cache_read_input_tokens": cached if cache_hit else None,
            "cache_creation_input_tokens": None if cache_hit else cached,
            "output_tokens": min(len(text) // CHARS_PER_TOKEN, call.body["max_tokens"]),
        }
        thought = {"type": "thinking", "thinking": "", "signature": "none"}
        refused = fault.stop_reason == "refusal"
        return {
            "id": "msg_test",
            "type": "message",
            "role": "assistant",
            "model": call.body["model"],
            "content": [thought, {"type": "text", "text": text}] if text else [],
            "stop_reason": fault.stop_reason,
            "stop_details": {"type": "refusal", "category": "general_harms"} if refused else None,
            "usage": call.usage,
        }


@pytest.fixture
def model_server(home, monkeypatch):
    """Claude, as far as this process and its children can tell. It follows `home`, which clears these variables."""
    server = ModelServer()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    yield server
    server.close()
