"""From the messages that went in and came out to the fields of a Trace."""

from monitor.traces.model import Chunk, Trace, Turn
from monitor.traces.payloads.documents import read_tool_result
from monitor.traces.payloads.messages import Message, ToolResult
from monitor.traces.payloads.prompts import documents_in_prompt

# Tools by which an agent ends its run or hands it over. Their acknowledgement is no evidence for any answer.
_CONTROL_TOOLS = ("final_result", "transfer_to_", "transfer_back_to_", "handoff")


def latest_question(messages: list[Message]) -> int:
    """The position of the latest user message, or -1. Tool results sent under the role `user` are not one."""
    for position in range(len(messages) - 1, -1, -1):
        message = messages[position]
        if message.role == "user" and not message.results and (message.text or message.documents):
            return position
    return -1


def this_turn(messages: list[Message]) -> list[Message]:
    return messages[latest_question(messages) + 1 :]


def final_text(messages: list[Message]) -> str | None:
    for message in reversed(messages):
        if message.role == "assistant" and message.text:
            return message.text
    return None


def history_of(messages: list[Message]) -> list[Turn]:
    latest = latest_question(messages)
    turns = []
    for position, message in enumerate(messages):
        if position < latest or message.role == "system":
            for result in message.results or ():
                chunks, text = read_tool_result(result.tool, result.value)
                turns.append(Turn("tool", text or "\n\n".join(chunk.content for chunk in chunks)))
            if message.text:
                turns.append(Turn(message.role, message.text))
    return turns


def prompt_documents(messages: list[Message]) -> list[Chunk]:
    first = latest = latest_question(messages)
    while first > 0 and messages[first - 1].role == "user":  # the documents may come in a message of their own
        first -= 1
    chunks: list[Chunk] = []
    for position, message in enumerate(messages):
        if message.documents:
            chunks += message.documents
        elif message.role == "system" or first <= position <= latest:
            chunks += documents_in_prompt(message.text)
    return chunks


def tool_results_of(messages: list[Message]) -> list[ToolResult]:
    """Each result with its tool's name: its own, that of the call with its id, or that of the call in its position."""
    names: list[str] = []
    by_id: dict[str, str] = {}
    results: list[ToolResult] = []
    for message in messages:
        if message.calls:
            names += [call.name for call in message.calls]
            by_id |= {key: call.name for key, call in zip(message.call_ids or (), message.calls, strict=False) if key}
        for tool, value, call_id in message.results or ():
            in_position = names[len(results)] if len(results) < len(names) else ""
            results.append(ToolResult(tool or by_id.get(call_id, in_position), value))
    return results


def add_tool_results(trace: Trace, results: list[ToolResult]) -> None:
    """Add tools' results to the trace. Documents become its chunks, unless a retriever has given those."""
    retrieved = {chunk.content for chunk in trace.chunks}
    paragraphs = {paragraph.strip() for content in retrieved for paragraph in content.split("\n\n")} | {""}
    found: list[Chunk] = []
    for tool, value, _ in results:
        if tool.startswith(_CONTROL_TOOLS):
            continue
        chunks, text = read_tool_result(tool, value)
        found += chunks
        if any(paragraph.strip() not in paragraphs for paragraph in text.split("\n\n")):  # more than the chunks, joined
            trace.tool_results.append(text)
    if retrieved:
        trace.tool_results += [chunk.content for chunk in distinct(found) if chunk.content not in retrieved]
    else:
        trace.chunks = distinct(found)


def distinct(chunks: list[Chunk]) -> list[Chunk]:
    first: dict[str, Chunk] = {}
    for chunk in chunks:
        first.setdefault(chunk.content, chunk)
    return list(first.values())


def add_conversation(trace: Trace, asked: list[Message], answered: list[Message]) -> None:
    latest = latest_question(asked)
    if latest >= 0:
        trace.request = asked[latest].text or None
    if len(asked) > 1 or latest < 0:
        trace.history = history_of(asked)
    trace.response = final_text(answered) or trace.response
    retrieved = bool(trace.chunks)
    turn = asked[latest + 1 :] + answered
    for message in turn:
        if message.calls or message.results:
            if answered or trace.response or trace.error:  # earlier calls must not pass for a reply that is yet to come
                trace.tool_calls = [call for message in turn for call in message.calls or ()]
            add_tool_results(trace, tool_results_of(turn))
            break
    if not retrieved and (pasted := prompt_documents(asked)):
        trace.chunks = distinct(pasted + trace.chunks) if trace.chunks else pasted
