"""Requests and replies in the form of the Messages API, the same for direct calls and batches."""

from typing import Any

from monitor.judges.provider import Reply, Request, Usage
from monitor.judges.providers import models
from monitor.judges.providers.faults import MISSHAPEN

_STOPS: dict[str, Any] = {
    "end_turn": "finished",
    "max_tokens": "out_of_tokens",
    "model_context_window_exceeded": "out_of_context",
    "refusal": "refused",
}


def options_for(model: str) -> dict[str, str]:
    """The optional settings that the model should accept, with the words of an error that rejects each."""
    return {
        **({"effort": "effort"} if models.takes_effort(model) else {}),
        **({"no_thinking": "thinking"} if models.can_stop_thinking(model) else {}),
        "schema": r"output_config(\.format|:)|output[ _]format|structured output",  # clouds get it late
    }


def parameters(model_id: str, request: Request, options: frozenset[str]) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": model_id,
        "max_tokens": request.max_tokens,
        "messages": [{"role": "user", "content": request.text}],
    }
    if "no_thinking" in options:
        body["thinking"] = {"type": "disabled"}
    if form := request.form:
        cache = {"cache_control": {"type": "ephemeral"}} if request.cache else {}
        instructions = form.instructions if "schema" in options else form.instructions_with_shape
        body["system"] = [{"type": "text", "text": instructions, **cache}]
        output: dict[str, Any] = (
            {"format": {"type": "json_schema", "schema": form.schema}} if "schema" in options else {}
        )
        if output := output | ({"effort": "low"} if "effort" in options else {}):
            body["output_config"] = output
    return body


def read_message(message: Any) -> Reply:
    """Raises one of MISSHAPEN if it is not a message."""
    text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
    reason = str(message["stop_reason"])
    category = (message.get("stop_details") or {}).get("category")
    return Reply(text, _STOPS.get(reason, "broken"), str(category or reason), _usage(message.get("usage")))


def _usage(reported: Any) -> Usage | None:
    try:
        read, written = (int(reported.get(f"cache_{kind}_input_tokens") or 0) for kind in ("read", "creation"))
        return Usage(int(reported["input_tokens"]) + read + written, int(reported["output_tokens"]), read, written)
    except MISSHAPEN:
        return None
