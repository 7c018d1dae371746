"""What must never reach a judge as a question, an answer or evidence."""

import json

import pytest

from monitor.traces.model import Chunk
from monitor.traces.rows.reader import RowReader
from tests.traces.test_payloads import ONE, read, say


@pytest.mark.parametrize("key", ["content", "page_content", "text", "chunk_text", "passage", "snippet", "body"])
def test_chunk_text_under_any_usual_key(key):
    trace = RowReader().read({"request": "q", "retrieved_context": [{key: ONE, "score": 0.5, "url": "a.md"}]})
    assert trace.chunks == [Chunk(ONE, "a.md")]


@pytest.mark.parametrize("context", ["billing", {"tenant": "t-1", "documents": None}])
def test_a_label_in_a_column_named_context_is_no_context(context):
    assert RowReader().read({"request": "q", "context": context}).chunks == []


def test_an_example_of_a_citation_is_no_document():
    assert read(say("system", "Cite like this: <source>file name</source>."), say("user", "q")).chunks == []
    assert read(say("system", f'<source id="1">{ONE}</source>'), say("user", "q")).chunks == [Chunk(ONE)]


def test_documents_in_a_message_of_their_own_belong_to_their_turn():
    pasted = say("user", f"<doc>{ONE}</doc>")
    assert read(pasted, say("user", "q")).chunks == [Chunk(ONE)]
    assert read(pasted, say("assistant", "a"), say("user", "q")).chunks == []


def test_traces_with_one_prompt_do_not_share_their_chunks():
    read(say("user", f"<doc>{ONE}</doc>")).chunks[0].content = "[redacted]"
    assert read(say("user", f"<doc>{ONE}</doc>")).chunks == [Chunk(ONE)]


def test_encrypted_search_results_are_no_evidence():
    pages = [{"type": "web_search_result", "title": "Caring for ferns", "encrypted_content": "Eqgf"}]
    blocks = [{"type": "web_search_tool_result", "content": pages}, {"type": "text", "text": "a"}]
    trace = read(say("user", "q"), response={"type": "message", "content": blocks})
    assert (trace.response, trace.evidence) == ("a", [])


@pytest.mark.parametrize(
    "body",
    [
        {"object": "error", "message": "too long", "param": None},
        {"error": {"message": "too long"}, "user_id": "u-1"},
        {"status_code": 400, "body": '{"error": {"message": "too long"}}'},
    ],
)
def test_an_error_body_is_a_failure_and_no_answer(body):
    trace = read(say("user", "q"), response=body)
    assert (trace.error, trace.response) == ("too long", None)


def test_model_servings_tables():
    request = {"dataframe_split": {"columns": ["user", "query"], "data": [["u-1", "q"]]}}
    trace = RowReader().read({"request": request, "response": {"predictions": [{"result": "a"}]}})
    assert (trace.request, trace.response) == ("q", "a")


def test_a_long_payload_is_read_whole_but_one_that_the_logger_cut_is_no_text():
    long = "word " * 200_000
    request = json.dumps({"messages": [say("user", long)]})
    response = json.dumps({"object": "chat.completion", "choices": [{"message": say("assistant", long)}]})
    whole = RowReader().read({"request": request, "response": response})
    cut = RowReader().read({"request": request[:250], "response": response[:250]})
    assert (whole.request, whole.response) == (long, long)
    assert (cut.request, cut.response, cut.request_raw) == (None, None, request[:250])


@pytest.mark.parametrize("nothing", [None, "{}"])
def test_a_request_whose_text_was_not_logged_still_counts(nothing):
    row = {"id": "r-1", "timestamp": "2027-01-02", "status_code": 200, "request": nothing, "response": nothing}
    trace = RowReader().read(row)
    assert (trace.request_id, trace.request, trace.response, trace.error) == ("r-1", None, None, None)


def test_a_repr_with_too_many_values_stays_text():
    many = str(["a b"] + [1] * 60_000)
    assert RowReader().read({"request": "q", "chunks": many}).chunks == [Chunk(many)]


def test_what_an_agent_said_before_a_tool_s_result_is_not_taken_for_a_reply_that_was_not_logged():
    call = {"id": "1", "type": "function", "function": {"name": "find_order", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Where is my order?"},
        {"role": "assistant", "content": "Let me look.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "shipped"},
    ]
    trace = RowReader().read({"request": {"messages": messages}, "renamed": "It has shipped."})
    assert (trace.request, trace.response, trace.has_reply) == ("Where is my order?", None, False)
