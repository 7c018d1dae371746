"""`redact`, from the log to the judge and the published table."""

import json
from datetime import timedelta
from pathlib import Path

from monitor import add_feedback, forget, query, refresh_monitor, update_monitor
from monitor.traces.spans.span import event_of
from tests.helpers import NAME, append, row, rows, value, watch
from tests.privacy.helpers import deliver, files_holding, span

MAIL, CARD = "jane.roe@example.com", "4111 1111 1111 1111"
SAMPLES = Path(__file__).parents[1] / "samples"


def test_nothing_is_kept_published_or_judged_unmasked(log, home, tmp_path, model_server):
    said = f"I am {MAIL}\n{CARD}"
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": json.dumps({"note": said})}}
    messages = [
        {"role": "system", "content": said},
        {"role": "user", "content": said},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": said},
    ]
    append(
        log,
        [
            row(1, request={"messages": messages, "user": MAIL}, response=said),
            row(2, retrieved_context=[{"content": said, "doc_uri": f"https://crm.example/?who={MAIL}"}]),
            row(3, status_code=500, error=said, response=None),
            row(4, request=said, timestamp=said),
            row(5, request=said, age=-timedelta(days=3)),
            row(2, request=said),
        ],
    )
    with log.open("a") as file:
        file.write(f'{{"request": "{"x " * 485}{CARD} and\n' + '{"request": "jane.roe\\u0040example.com\n')
    deliver(home, span("a" * 32, input_value=json.dumps({"question": said}), output_value=said, user_email=MAIL))
    watch(log, redact="email, card", metrics=["safety", "groundedness"], publish=f"sqlite:///{home}/published.db")
    report = refresh_monitor(NAME)
    add_feedback(NAME, "r1", "safety", "no", said)

    assert (report.ingested, report.judged, report.set_aside) == (5, 4, 4)
    assert (home / "published.db").exists() and files_holding(home, "jane.roe", "4111 1111") == []
    sent = json.dumps([call.body for call in model_server.calls]) + str(report)
    assert "[EMAIL]" in sent and "jane.roe" not in sent and CARD not in sent
    raw = json.loads(value("select request_raw from evaluated_traces where request_id = 'r1'"))
    assert json.loads(raw["messages"][2]["tool_calls"][0]["function"]["arguments"]) == {"note": "I am [EMAIL]\n[CARD]"}


def test_a_broad_pattern_leaves_ids_times_and_totals_alone(home):
    watch(SAMPLES / "otlp_genai_openai_v2.json", "plain", metrics=[], lookback_days=36500)
    watch(SAMPLES / "otlp_genai_openai_v2.json", metrics=[], lookback_days=36500, redact=[{"pattern": r"\d+"}])
    found = []
    for name in ("plain", NAME):
        refresh_monitor(name)
        columns = "request_id, timestamp, input_tokens, model, trace ->> '$[*].span_id', trace ->> '$[*].start_ns'"
        found.append(rows(f"select {columns} from evaluated_traces where endpoint_name = ? order by 1", name))
    assert found[0] and found[0] == found[1]


def test_a_session_named_after_a_person_stays_one_session(home):
    watch(None, metrics=[], redact="all")
    sessions = {"a": MAIL, "b": MAIL, "c": "+14155550123", "d": "chat-7"}
    deliver(home, *(span(letter * 32, input_value="Hi", session_id=name) for letter, name in sessions.items()))
    refresh_monitor(NAME)
    deliver(home, span("a" * 32, 2, 1, input_value="A late step"))
    assert refresh_monitor(NAME).replaced == 1
    a, b, c, d = query("select session_id from evaluated_traces order by request_id")["session_id"]
    assert (a == b != c) and d == "chat-7" and files_holding(home, MAIL, "4155550123") == []
    assert forget(NAME, session_ids=MAIL).requests == 2


def test_spans_that_are_sent_again_change_nothing(home):
    watch(None, metrics=[], redact="email")
    sent = span("a" * 32, input_value=MAIL, events=[event_of("note", 1, {"to": MAIL})])
    for expected in ((1, 0), (0, 1)):
        deliver(home, sent)
        report = refresh_monitor(NAME)
        assert (report.ingested, report.duplicates) == expected


def test_rows_from_before_it_was_set_are_masked_for_the_judge_and_are_still_the_same_rows(log, model_server):
    watch(append(log, [row(1, request=f"Write to {MAIL}")]), metrics=[])
    refresh_monitor(NAME)
    update_monitor(NAME, {"redact": True, "metrics": ["safety"], "lookback_days": 60})
    report = refresh_monitor(NAME)
    assert (report.duplicates, report.set_aside, report.judged) == (1, 0, 1)
    assert "Write to [EMAIL]" in model_server.calls[0].prompt
