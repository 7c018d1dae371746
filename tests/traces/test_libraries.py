"""Habits of the libraries that write logs and spans, each in the smallest input that shows it."""

import json

import pytest

from monitor.traces.model import Turn
from monitor.traces.rows.reader import RowReader
from monitor.traces.spans.assembly import trace_from_spans
from monitor.traces.spans.stored import spans_of
from tests.traces.test_payloads import ONE, TWO, read, say
from tests.traces.test_spans import call, found, span, text


def under_a_chain(asked, answered, *spans):
    values = (value if isinstance(value, str | None) else json.dumps(value) for value in (asked, answered))
    return trace_from_spans([span("a", None, "CHAIN", text(*values)), *spans])


def mlflow_span(span_id, parent, kind, asked, answered, **more):
    values = {"mlflow.spanType": kind, "mlflow.spanInputs": asked, "mlflow.spanOutputs": answered}
    return span(span_id, parent, None, {name: json.dumps(value) for name, value in values.items()}, **more)


@pytest.mark.parametrize(
    ("output", "response"),
    [
        ({"question": "q", "generation": "a", "verdict": "said"}, "a"),
        ({"text": "the input", "summary": "said"}, "said"),
        ({"type": "ai", "data": {"content": "a", "type": "ai"}}, "a"),
        ({"outputs": {"type": "constructor", "id": ["langchain", "AIMessage"], "kwargs": {"content": "a"}}}, "a"),
        ({"result": {"response": {"role": "assistant", "blocks": [{"block_type": "text", "text": "a"}]}}}, "a"),
        ({"response_gen": "<generator object>", "metadata": {}}, "said"),
        ({"response": "", "sources": ["ToolOutput(blocks=[])"]}, "said"),
        ("{'_all_messages': [ModelRequest(parts=[", "said"),
        (["said", [ONE]], "said"),
    ],
)
def test_the_answer_in_a_frameworks_result(output, response):
    assert under_a_chain("q", output, call("b", "a")).response == response


@pytest.mark.parametrize(
    "arguments",
    [
        {"ticket": {"id": "T-1", "body": "Is it in stock?"}},
        {"req": {"messages": [say("user", "Is it in stock?")]}, "retries": 2},
        {"user_prompt": ["Is it in stock?", {"kind": "binary", "media_type": "image/png"}]},
    ],
)
def test_the_question_inside_an_argument(arguments):
    assert under_a_chain(arguments, "a", call("b", "a")).request == "Is it in stock?"


def test_a_failure_that_the_root_span_does_not_show():
    silent = span("c", "a", "LLM", start=50, end=101, error="too long")
    assert under_a_chain("q", None, call("b", "a", answered="Let me look."), silent).error == "too long"
    assert under_a_chain("q", None, span("b", "a", "AGENT", error="out of turns")).error == "out of turns"
    assert under_a_chain("q", {"error": "no index"}).error == "no index"
    refused = json.dumps({"object": "response", "status": "failed", "output": []})
    assert trace_from_spans([call("b", None, answered=refused)]).error == "status failed"


def test_an_inner_steps_output_is_no_answer_to_a_failed_request():
    root = span("a", None, "AGENT", text("q", None), error="overloaded")
    assert trace_from_spans([root, span("b", "a", "AGENT", text(None, '{"output_type": "str"}'))]).response is None


def sdk_call(start, end, asked="q", model="ours", tokens_out=10):
    made = call("c", "a", json.dumps([say("user", asked)]) if asked else None, model=model, start=start, end=end)
    made.name, made.attributes["llm.token_count.completion"] = "the SDK's own span", tokens_out
    return made


@pytest.mark.parametrize(
    ("second", "tokens"),
    [
        (sdk_call(21, 30), 100),  # a stream: the framework's span ends as the SDK's begins
        (sdk_call(11, 19, asked=None, tokens_out=9), 100),
        (sdk_call(11, 19, model="ours-2027-01-01"), 100),
        (sdk_call(21, 30, asked="another"), 200),
        (sdk_call(21, 30, asked=None), 200),
        (sdk_call(11, 19, model="theirs"), 200),
        (sdk_call(11, 19, tokens_out=25), 200),
    ],
)
def test_a_call_that_two_libraries_traced_counts_once(second, tokens):
    first = call("b", "a", json.dumps([say("user", "q")]), start=10, end=20)
    assert under_a_chain("q", "a", first, second).input_tokens == tokens


@pytest.mark.parametrize(("rest", "kept"), [("", 0), ("\n\nThree are in stock.", 1)])
def test_a_tool_that_only_joins_its_retrievers_documents_adds_no_evidence(rest, kept):
    tool = span("b", "a", "TOOL", text("ferns", f"{ONE}\n\n{TWO}{rest}"))
    trace = under_a_chain("q", "a", tool, span("c", "b", "RETRIEVER", found(ONE, TWO)))
    assert (len(trace.chunks), len(trace.tool_results)) == (2, kept)


@pytest.mark.parametrize("tool", ["final_result", "transfer_to_billing", "handoff to billing"])
def test_the_acknowledgement_of_a_result_or_a_handoff_is_no_evidence(tool):
    assert under_a_chain("q", "a", span("b", "a", "TOOL", text("{}", "Done."), name=tool)).evidence == []


def test_tool_results_in_another_order_than_their_calls():
    calls = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in ("search_docs", "clock")]
    results = [{"type": "tool_result", "tool_use_id": "clock", "content": "noon"}]
    results += [{"type": "tool_result", "tool_use_id": "search_docs", "content": ONE}]
    trace = read(say("user", "q"), say("assistant", calls), say("user", results), response="a")
    assert ([chunk.content for chunk in trace.chunks], trace.tool_results) == ([ONE], ["noon"])


def test_openinference_keeps_a_document_block_as_json_text():
    block = json.dumps({"type": "document", "source": {"type": "text", "data": ONE}})
    parts = {"0.message_content.type": "document", "0.message_content.text": block, "1.message_content.text": "q"}
    attributes = {f"llm.input_messages.0.message.contents.{key}": value for key, value in parts.items()}
    trace = trace_from_spans([span("a", None, "LLM", attributes)])
    assert (trace.request, trace.evidence) == ("q", [ONE])


def test_openllmetry_streams():
    chain = {"traceloop.span.kind": "workflow", "traceloop.entity.input": '{"inputs": {"input": ""}}'}
    chain["traceloop.entity.output"] = '{"outputs": "a", "kwargs": {"inputs": "q"}}'
    trace = trace_from_spans([span("a", None, None, chain)])
    assert (trace.request, trace.response) == ("q", "a")
    said = json.dumps([{"role": "unknown", "parts": [{"type": "text", "content": "a"}]}])
    assert (
        trace_from_spans([span("a", None, None, {"gen_ai.system": "x", "gen_ai.output.messages": said})]).response
        == "a"
    )


def test_pydantic_ais_own_messages():
    def message(kind, part_kind, content, **more):
        return {"kind": kind, "parts": [{"part_kind": part_kind, "content": content}], **more}

    earlier = [message("request", "user-prompt", "Hi"), message("response", "text", "Hello")]
    asked = {"messages": [*earlier, message("request", "user-prompt", "q", instructions="Be brief.")]}
    trace = trace_from_spans([mlflow_span("a", None, "LLM", asked, message("response", "text", "a"))])
    assert (trace.request, trace.response) == ("q", "a")
    assert trace.history == [Turn("system", "Be brief."), Turn("user", "Hi"), Turn("assistant", "Hello")]


def test_mlflow_keeps_a_generators_pieces_and_llamaindexs_completion():
    events = [{"name": "mlflow.chunk.item.0", "time_ns": 1, "attributes": {}}]
    assert (
        trace_from_spans([mlflow_span("a", None, "CHAIN", "q", ["In ", "May."], events=events)]).response == "In May."
    )
    completion = {"text": "a", "additional_kwargs": {"prompt_tokens": 1}, "raw": {"id": "c-1"}, "logprobs": None}
    assert trace_from_spans([mlflow_span("a", None, "LLM", {"args": ["q"]}, completion)]).response == "a"


@pytest.mark.parametrize(
    "version",
    [
        {"trace_id": "t-1", "execution_duration": "12", "trace_metadata": "{'mlflow.trace.session': 's'}"},
        {"request_id": "t-1", "trace": "Trace(request_id=t-1)", "execution_time_ms": "12"}
        | {"request_metadata": "{'mlflow.trace.session': 's'}"},
    ],
)
def test_search_traces_saved_as_csv(version):
    spans = [
        mlflow_span("a", None, "CHAIN", {"q": "Why?"}, {"answer": "a"}),
        mlflow_span("b", "a", "RETRIEVER", 1, [ONE]),
    ]
    saved = [{"span_id": s.span_id, "parent_id": s.parent_id, "attributes": s.attributes} for s in spans]
    row = {"request": "{'q': 'Why?'}", "response": "{'answer': 'a'}", "tags": "{}", "spans": str(saved)}
    trace = RowReader().read(row | version)
    assert (trace.request_id, trace.request, trace.response, trace.evidence) == ("t-1", "Why?", "a", [ONE])
    assert (trace.execution_time_ms, trace.session_id, len(spans_of(trace.trace))) == (12, "s", 2)
    without_spans = RowReader().read(row | version | {"spans": "[]"})
    assert (without_spans.request, without_spans.response) == ("Why?", "a")


def test_an_sdk_object_logged_with_str():
    reply = "ChatCompletion(id='c-1', choices=[Choice(message=ChatCompletionMessage(content='a', role='assistant'))])"
    assert read(say("user", "q"), response=reply).response == "a"
    assert read(say("user", "q"), response="<openai.Stream object at 0x7f3a>").response is None
    assert read(say("user", "q"), response="Point(x=1, y=2)").response == "Point(x=1, y=2)"


def test_litellm_rows():
    row = {"startTime": 1798918243.25, "endTime": 1798918244.75, "response_time": 0.5, "messages": [say("user", "q")]}
    failed = RowReader().read(row | {"status": "failure", "error_str": "too long", "response": {}})
    assert (failed.error, failed.response, failed.execution_time_ms) == ("too long", None, 1500)
    vectors = {"object": "list", "data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 7}}
    embedded = RowReader().read(row | {"response": vectors})
    assert (embedded.response, embedded.input_tokens) == (None, 7)
    spent = {"messages": {}, "proxy_server_request": {"messages": [say("user", "q")]}, "response": "a", "spend": 0.5}
    assert (RowReader().read(spent).request, RowReader().read(spent).cost_usd) == ("q", 0.5)


def test_an_apps_answer_is_unwrapped_but_json_that_a_model_wrote_is_not():
    answer = '{"answer": "a", "took_ms": 3}'
    assert RowReader().read({"request": {"question": "q"}, "response": answer}).response == "a"
    assert RowReader().read({"request": {"model": "m", "input": "q"}, "response": answer}).response == answer


@pytest.mark.parametrize("context", [3, [12, 15], "[12, 15]", "3", ["kb/ferns.md", "https://example.com/soil"]])
def test_counts_ids_and_addresses_are_no_context(context):
    assert RowReader().read({"request": "q", "documents": context}).chunks == []
