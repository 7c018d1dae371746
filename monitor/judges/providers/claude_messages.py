"""Requests and replies in the form of the Messages API, the same for direct calls and batches."""

from typing import Any

from monitor.judges.provider import CacheTime, Rejections, Reply, Request, Usage
from monitor.judges.providers import models
from monitor.judges.providers.faults import MISSHAPEN
from monitor.judges.providers.options import Options

# Each new schema is compiled under a rate limit of the whole organisation, so a pass with many kinds of trace asks for
# the later, and so rarer, kinds in words.
MOST_SCHEMAS = 8
_STOPS: dict[str, Any] = {
    "end_turn": "finished",
    "max_tokens": "out_of_tokens",
    "model_context_window_exceeded": "out_of_context",
    "refusal": "refused",
}


def options_for(model: str, rejections: Rejections) -> Options:
    """The optional settings that the model should accept, with the words of an error that rejects each."""
    names_in_errors = {
        **({"effort": "effort"} if models.takes_effort(model) else {}),
        **({"no_thinking": "thinking"} if models.can_stop_thinking(model) else {}),
        # A cloud may lack structured outputs, or an organisation's policy may forbid them.
        "schema": r"(?i)output_config(\.format|:)|output[ _]format|structured[ _]output",
    }
    return Options(names_in_errors, rejections, MOST_SCHEMAS)


def parameters(model_id: str, request: Request, options: frozenset[str]) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": model_id,
        "max_tokens": request.max_tokens,
        "messages": [{"role": "user", "content": request.text}],
    }
    if "no_thinking" in options:
        body["thinking"] = {"type": "disabled"}
    if form := request.form:
        lifetime = {"ttl": "1h"} if request.cache == "1h" else {}  # older Bedrock models take no ttl
        cache = {"cache_control": {"type": "ephemeral", **lifetime}} if request.cache else {}
        instructions = form.instructions if "schema" in options else form.instructions_with_shape
        body["system"] = [{"type": "text", "text": instructions, **cache}]
        output: dict[str, Any] = (
            {"format": {"type": "json_schema", "schema": form.schema}} if "schema" in options else {}
        )
        if output := output | ({"effort": "low"} if "effort" in options else {}):
            body["output_config"] = output
    return body


def read_message(message: Any, cache: CacheTime = "5m") -> Reply:
    """Raises one of MISSHAPEN if it is not a message. `cache` is what was asked for."""
    text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
    reason = str(message["stop_reason"])
    category = (message.get("stop_details") or {}).get("category")
    return Reply(text, _STOPS.get(reason, "broken"), str(category or reason), _usage(message.get("usage"), cache))


def _usage(reported: Any, cache: CacheTime) -> Usage | None:
    try:
        read, written = (int(reported.get(f"cache_{kind}_input_tokens") or 0) for kind in ("read", "creation"))
        if (reported.get("cache_creation") or {}).get("ephemeral_5m_input_tokens"):
            cache = "5m"
        tokens_in = int(reported["input_tokens"]) + read + written
        return Usage(tokens_in, int(reported["output_tokens"]), read, written, cache)
    except MISSHAPEN:
        return None
