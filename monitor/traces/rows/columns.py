"""Which of a source's columns holds what, and whether their numbers have decimal commas."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from monitor.traces.cells.jsontext import as_mapping, decoded
from monitor.traces.cells.values import MILLISECONDS_IN, half_width

_DURATIONS = (
    *("execution_time", "execution_duration", "latency", "duration", "response_time", "elapsed", "elapsed_time"),
    "request_duration",
)

# The column names that are recognised for each of our fields. Where a source has several, the earliest wins.
_NAMES = {
    "request_id": "request_id databricks_request_id req_id id trace_id uuid run_id call_id message_id event_id "
    "interaction_id log_id client_request_id",
    "timestamp": "timestamp timestamp_ms request_time event_time request_timestamp timestamp_utc start_time started_at "
    "created_at ts time datetime date_time created create_time event_timestamp logged_at timestamp_s timestamp_us "
    "timestamp_ns ts_ms time_ms time_utc epoch epoch_ms unix_time date request_date",
    "request": "request request_body request_payload request_json question user_question user_message user_input "
    "user_query query proxy_server_request messages user_prompt prompt input inputs input_text request_text "
    "prompt_text query_text",
    "response": "response response_body response_payload response_json generated_answer actual_output answer output "
    "outputs completion reply assistant_message assistant_response bot_response model_response llm_response "
    "ai_response model_output output_text response_text answer_text generated_text generation prediction choices",
    "status_code": "status_code http_status http_status_code response_status response_code status state",
    "execution_time_ms": " ".join(
        f"{name}_{unit}".rstrip("_")
        for unit in ("ms", "millis", "milliseconds", "s", "sec", "secs", "seconds", "us", "ns", "")
        for name in _DURATIONS
    ),
    "retrieved_context": "retrieved_context retrieved_contexts retrieval_context retrieved_documents retrieved_docs "
    "retrieved_chunks contexts documents chunks source_documents passages docs context",
    "trace": "trace spans",
    "app_version": "app_version application_version service_version release version",
    "session_id": "session_id conversation_id thread_id chat_id session",
    "error": "error error_message error_msg error_str exception err is_error error_type error_code",
    "model": "model model_name model_id llm_model destination_model",
    "input_tokens": "input_tokens prompt_tokens tokens_in input_token_count",
    "output_tokens": "output_tokens completion_tokens tokens_out output_token_count",
    "cost_usd": "cost_usd total_cost_usd cost total_cost response_cost spend",
}
COLUMN_NAMES = {ours: tuple(names.split()) for ours, names in _NAMES.items()}

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")

_NUMBER = re.compile(r"\d[\d.,]*")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_FRACTION = re.compile(r"(?:\d+|[\d.]+(?=,)|[\d,]+(?=\.))([.,])\d+")


def folded(name: str) -> str:
    """One spelling for `Request ID`, `request-id` and `requestId`."""
    return _NOT_ALPHANUMERIC.sub("", name).casefold()


_MEANINGS = {folded(name): (ours, rank) for ours, names in COLUMN_NAMES.items() for rank, name in enumerate(names)}

Path = tuple[str, ...]


def find_columns(names: Iterable[Any], mapping: Mapping[str, str | None], reserved: Iterable[str]) -> dict[str, Path]:
    """For each of our fields, the source's column and the keys that lead into it. One mapped to None has none."""
    present = [name for name in names if isinstance(name, str)]
    found = {ours: path for ours, theirs in mapping.items() if theirs and (path := _locate(theirs, present))}
    taken = {path[0] for path in found.values() if len(path) == 1} | set(reserved)
    candidates = [(meaning, name) for name in present if (meaning := _MEANINGS.get(folded(name)))]
    for (ours, _), name in sorted(candidates, key=lambda pair: (pair[0][1], pair[1] != pair[0][0], pair[1])):
        if ours not in mapping and name not in taken:
            found.setdefault(ours, (name,))
    return {ours: found[ours] for ours in COLUMN_NAMES if ours in found}


def column_named(names: Iterable[str], *wanted: str) -> str | None:
    keys = {folded(name) for name in wanted} - {""}
    return next((name for name in names if folded(name) in keys), None)


def _locate(theirs: str, names: list[str]) -> Path | None:
    steps = theirs.split(".")
    for end in range(len(steps), 0, -1):  # a column's own name may hold dots
        head = ".".join(steps[:end])
        if column := head if head in names else column_named(names, head):
            return (column, *steps[end:])
    return None


def follow(row: Mapping[str, Any], path: Path) -> Any:
    value = row[path[0]]
    for step in path[1:]:
        value = decoded(value)
        if isinstance(value, list) and step.removeprefix("-").isdecimal():
            value = value[int(step)] if -len(value) <= int(step) < len(value) else None
        else:
            value = as_mapping(value).get(step)
    return value


def milliseconds_per_unit(column: str) -> float | None:
    """The milliseconds in the unit that a column's name gives: 1,000 for `latency_s`, None for a bare `latency`."""
    words = _WORDS.findall(column)
    named = MILLISECONDS_IN.get(words[-1].lower()) if words else None
    return named or (1.0 if folded(column).endswith("ms") else None)


class RowWithDecimalCommas(dict[str, str]):
    """A row of a CSV file whose numbers are written as 1.234,5."""


def has_decimal_commas(rows: Iterable[Mapping[str, str]], known: Mapping[str, str], *, by_default: bool) -> bool:
    """Whether the durations and costs in these rows have decimal commas. `known` maps our fields to columns."""
    duration = known.get("execution_time_ms", "")
    in_thousands = (milliseconds_per_unit(duration) or 1) <= 1
    marks, hints = set[str](), set[str]()
    columns = list(filter(None, (duration, known.get("cost_usd"))))
    for row in rows if columns else ():
        for column in columns:
            found = _NUMBER.search(cell := half_width(row.get(column, "")[:40]))
            if not found or not (fraction := _FRACTION.fullmatch(found[0])):
                continue
            if not _EITHER.fullmatch(found[0]):
                marks.add(fraction[1])
            elif column != duration or not in_thousands or cell.endswith((f"{found[0]}s", " s")):
                hints.add(fraction[1])  # no request takes a thousand seconds or dollars
    return (marks or hints) == {","} if marks or hints else by_default
