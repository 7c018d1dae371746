import json

import pytest

from monitor.traces.model import Chunk, ToolCall, Turn
from monitor.traces.rows.reader import RowReader
from tests.traces.test_samples import rows_of

STREAMS = [row for row in rows_of("gateway_log.jsonl") if isinstance(row["response"], list)]
ONE, TWO = "Ferns grow best in indirect light.", "Keep the soil damp but never soggy."


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def read(*messages, response=None):
    return RowReader().read({"request": {"messages": list(messages)}, "response": response})


def test_history_holds_earlier_turns_and_only_this_turns_tools_count():
    def asks(name):
        return say("assistant", None, tool_calls=[{"function": {"name": name, "arguments": "{}"}}])

    earlier = [say("developer", "Be kind."), say("user", "Hi"), asks("clock"), say("tool", "noon")]
    trace = read(*earlier, say("user", "Stock?"), asks("stock"), say("tool", "3 left"), response="Three.")
    assert trace.history == [Turn("system", "Be kind."), Turn("user", "Hi"), Turn("tool", "noon")]
    assert (trace.request, trace.tool_calls, trace.tool_results) == ("Stock?", [ToolCall("stock", "{}")], ["3 left"])


def test_a_request_whose_reply_is_not_logged_yet_is_unfinished_even_after_a_tool_call():
    call = say("assistant", None, tool_calls=[{"function": {"name": "stock", "arguments": "{}"}}])
    assert not read(say("user", "Stock?"), call, say("tool", "3 left")).has_reply


def test_refusal_image_id_and_time():
    body = {"id": "chatcmpl-1", "created": 1798909548, "choices": [{"message": say("assistant", None, refusal="No.")}]}
    trace = read(say("user", [{"type": "image_url", "image_url": {"url": "data:"}}]), response=body)
    assert (trace.request, trace.response, trace.request_id, trace.timestamp.year) == (
        "[image]",
        "No.",
        "chatcmpl-1",
        2027,
    )


def test_a_whole_conversation_in_one_column():
    trace = RowReader().read({"messages": [say("user", "q"), say("assistant", "a")]})
    assert (trace.request, trace.response) == ("q", "a")


def test_an_apps_own_envelope():
    trace = RowReader().read({"request": {"query": "q", "k": 3}, "response": {"answer": "a", "context": [ONE]}})
    assert (trace.request, trace.response, trace.chunks) == ("q", "a", [Chunk(ONE)])


def test_anthropic_citations_and_cached_tokens():
    blocks = [{"type": "text", "text": "It is "}, {"type": "text", "text": "damp.", "citations": [{}]}]
    body = {"type": "message", "model": "claude-haiku-4-5", "content": blocks}
    found = {"type": "search_result", "source": "a.md", "content": [{"type": "text", "text": TWO}]}
    question = say("user", [found, {"type": "text", "text": "q"}])
    cached = read(
        question, response=body | {"usage": {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}}
    )
    fresh = read(question, response=body | {"usage": {"input_tokens": 100, "output_tokens": 1}})
    assert (cached.response, cached.chunks, cached.input_tokens) == ("It is damp.", [Chunk(TWO, "a.md")], 100)
    assert cached.cost_usd < fresh.cost_usd


def test_responses_file_search():
    search = {"type": "file_search_call", "queries": ["fern"], "results": [{"filename": "a.md", "text": ONE}]}
    trace = read(say("user", "q"), response={"object": "response", "output": [search, say("assistant", "a")]})
    assert (trace.response, trace.chunks) == ("a", [Chunk(ONE, "a.md")])


@pytest.mark.parametrize("row", STREAMS, ids=range(len(STREAMS)))
def test_streams_as_sse_text_and_cut_short(row):
    whole = RowReader().read(row)
    text = "".join(f"event: x\r\ndata: {json.dumps(event)}\r\n\r\n" for event in row["response"])
    assert RowReader().read(row | {"response": text}) == whole
    cut = RowReader().read(row | {"response": row["response"][:4]})
    assert "stream ended" in cut.error or whole.error
    assert cut.response == whole.response is None or whole.response.startswith(cut.response)


@pytest.mark.parametrize(
    "prompt",
    [
        f"Be brief.\n\nContext:\n[1] {ONE}\n[2] {TWO}\n\nAlways cite your sources.",
        f"Answer from the following context:\n{ONE}\n\n{TWO}",
        f"Context: {ONE}\n\n{TWO}\n\nQuestion: how?",
        f"## Retrieved documents\r\n- {ONE}\r\n- {TWO}\r\n## Instructions\r\nBe brief.",
        f"Sources:\nDocument 1: {ONE}\nDocument 2: {TWO}",
        f"Use the manual extracts.\n[1] {ONE}\n[2] {TWO}",
        f"Context information is below.\n-----\nsource: a.md\n\n{ONE}\n\n{TWO}\n-----\nGiven the context, answer.",
        f"Use the following pieces of context to answer.\nDon't make things up.\n----------------\n{ONE}\n\n{TWO}",
        f"Use the following pieces of context to answer the question.\n\n{ONE}\n\n{TWO}\n\nQuestion: how?\nAnswer:",
        f"Use the <context> tags.\n<context>{ONE}\n\n{TWO}</context>",
        f'<documents><document index="1"><source>a</source><document_content>{ONE}</document_content></document>'
        f"<document>{TWO}</document></documents>",
    ],
)
def test_documents_in_a_prompt(prompt):
    for trace in (read(say("system", prompt), say("user", "q")), RowReader().read({"prompt": prompt})):
        assert [chunk.content for chunk in trace.chunks] == [ONE, TWO]


@pytest.mark.parametrize(
    "prompt",
    [
        "You sell plants. Answer from the passages given.",
        "You sell plants.\n\nRules:\n1. Be brief.\n2. Cite sources.",
        "Rules:\n[1] Short answers only.\n[2] No prices.",
        "# Context\nThe shop is a chain in Norway.\n\n# Tone\nFriendly.",
        "Context: you are talking to a gardener.\nBe brief.",
        "When you use the provided documents, do this:\n- Quote them.\n- Keep it short.",
        "Put quotes in <source></source> tags.\n<context>You are a florist.</context>",
        "Answer from the following context:\n\nQuestion: how?",
    ],
)
def test_an_ordinary_system_prompt_is_not_context(prompt):
    assert read(say("system", prompt), say("user", "q")).chunks == []


@pytest.mark.parametrize(
    ("tool", "result", "chunks"),
    [
        ("care_notes", [ONE, TWO], [ONE, TWO]),
        ("care_notes", {"hits": [{"snippet": ONE, "url": "a"}]}, [ONE]),
        ("queryKnowledgeBase", ONE, [ONE]),
        ("searchDocs", ["Ferns", "Soil"], ["Ferns", "Soil"]),
        ("opening_times", ["09:00", "17:00"], []),
        ("search_orders", {"results": [{"order": 7, "total": 12.5}]}, []),
        ("book_doctor", "Your visit is booked for nine on Monday.", []),
    ],
)
def test_documents_in_a_tool_result(tool, result, chunks):
    text = result if isinstance(result, str) else json.dumps(result)
    trace = read(say("user", "q"), say("tool", text, name=tool), response="a")
    assert ([chunk.content for chunk in trace.chunks], trace.tool_results) == (chunks, [] if chunks else [text])
