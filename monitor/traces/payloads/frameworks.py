"""What apps and agent frameworks answer with: a list of messages, one message, an error, or text in an envelope."""

from monitor.traces.cells.jsontext import as_dict, as_list, first_of
from monitor.traces.cells.values import read_error
from monitor.traces.payloads.conversation import this_turn
from monitor.traces.payloads.documents import DOCUMENT_LIST_KEYS, read_documents
from monitor.traces.payloads.messages import Message, read_message, read_messages
from monitor.traces.payloads.reply import Body, ParsedResponse, reply_of
from monitor.traces.usage import read_usage

ANSWER_KEYS = (
    *("final_answer", "final_response", "final_output", "answer", "response", "reply", "output", "output_text"),
    *("completion", "generated_text", "generation"),
)
VAGUE_ANSWER_KEYS = ("result", "text", "content", "value")  # these may as well hold an input, or a step on the way
_ENVELOPE_KEYS = {
    *(*DOCUMENT_LIST_KEYS, "usage", "model", "id", "request_id", "created", "created_at", "metadata", "session_id"),
    *("input", "query", "question", "chat_history", "databricks_output", "error"),
    *("additional_kwargs", "raw", "delta"),  # LlamaIndex's CompletionResponse
}
_MESSAGE_BODIES = frozenset(("content", "blocks", "parts", "data", "kwargs"))
_ERROR_KEYS = {"error", "error_code", "message", "type", "code", "status", "status_code", "detail", "details"}


def read_body(body: Body) -> ParsedResponse | None:
    if messages := read_messages(body.get("messages")):
        return _with_documents(reply_of(body, this_turn(messages)), body)
    message = read_message(body.get("message"))
    if not message and not _MESSAGE_BODIES.isdisjoint(body):
        message = read_message(body, "assistant" if body.get("kind") == "response" and "parts" in body else None)
    if message and message.role == "assistant":
        reply = reply_of(body, [message])
        reply.usage = reply.usage or read_usage(body.get("usage_metadata"), reply.model)
        return reply
    if generations := as_list(body.get("generations")):  # LangChain's LLMResult
        best = as_dict(next(iter(as_list(generations[0])), generations[0]))
        if message := read_message(best.get("message") or best, "assistant"):
            output = as_dict(body.get("llm_output"))
            return reply_of({"model": output.get("model_name"), "usage": output.get("token_usage")}, [message])
    if len(predictions := as_list(body.get("predictions"))) == 1:  # model serving
        if isinstance(predictions[0], str):
            return reply_of(body, [Message("assistant", predictions[0])])
        return read_envelope(as_dict(predictions[0]), (*ANSWER_KEYS, *VAGUE_ANSWER_KEYS))
    keys = {key for key, value in body.items() if value is not None}
    only_error = keys <= _ERROR_KEYS | _ENVELOPE_KEYS or "message" in as_dict(body.get("error"))
    if body.get("object") == "error" or (only_error and read_error(first_of(body, ("error", "error_code")))):
        return ParsedResponse([], read_error(body))
    # Only known companions show that the object is an envelope, rather than an answer written in JSON.
    answers = keys - _ENVELOPE_KEYS
    return read_envelope(body, (*ANSWER_KEYS, *VAGUE_ANSWER_KEYS)) if len(keys) > 1 and len(answers) == 1 else None


def read_envelope(body: Body, keys: tuple[str, ...] = ANSWER_KEYS) -> ParsedResponse | None:
    """The text that an app wrapped in an object of its own."""
    text = first_of(body, keys)
    return _with_documents(reply_of(body, [Message("assistant", text)]), body) if isinstance(text, str) else None


def _with_documents(reply: ParsedResponse, body: Body) -> ParsedResponse:
    documents = first_of(body, DOCUMENT_LIST_KEYS)
    if isinstance(documents, list | str):
        reply.documents = read_documents(documents)
    return reply
