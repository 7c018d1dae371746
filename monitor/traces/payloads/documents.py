"""Retrieved documents, in a context column, a retriever's output or a tool's result."""

import re
from typing import Any

from monitor.traces.cells.jsontext import as_dict, as_mapping, as_str, as_text, dicts_in, first_of
from monitor.traces.cells.pyrepr import structured
from monitor.traces.model import Chunk
from monitor.traces.payloads.prompts import documents_in_prompt

_TEXT_KEYS = (
    *("content", "page_content", "text", "pageContent", "chunk", "chunk_text", "passage", "snippet", "excerpt"),
    *("document", "body", "document.content"),
)
_URI_KEYS = ("doc_uri", "uri", "url", "source", "link", "file_path", "file_name", "filename", "path")
_ID_KEYS = ("doc_id", "document_id", "id", "title")
_WRAPPERS = ("node", "document", "_source", "payload", "entity", "kwargs", "text_resource", "metadata")
_NOT_TEXT = frozenset((*_URI_KEYS, *_ID_KEYS, "score", "metadata", "type", "rank"))
DOCUMENT_LIST_KEYS = (
    *("retrieved_context", "documents", "source_documents", "source_nodes", "contexts", "context", "docs", "chunks"),
    "passages",
)
_LIST_KEYS = (*DOCUMENT_LIST_KEYS, "results", "matches", "hits", "nodes", "sources", "data", "items", "result")
_NO_TEXT = re.compile(r"\s*+(?:null|none|nan|#?n/a|na|\\n|-|\d{0,4}|\[[\d.,\s]*+\])\s*+", re.I)
_ADDRESS = re.compile(r"\w{1,10}://[!-~]+|[!-~]{1,300}\.(?:md|pdf|txt|html?|docx?|rst)(?:#[\w=-]*)?")
_RETRIEVAL_TOOL = re.compile(
    r"(?i:retriev(?:er|al)|^retrieve$|knowledge|passage)"
    r"|(?:(?<![a-z])|(?=[A-Z]))(?i:docs?|documents|documentation|context|kb|rag|faqs?|wiki|wikipedia)(?![a-z])"
)
_SERIALISED = ("data", "kwargs")
_MAX_WRAPPING = 6


def read_documents(value: Any, depth: int = _MAX_WRAPPING) -> list[Chunk]:
    """The chunks in a value that is known to be retrieved context. Counts, scores and addresses are none."""
    if type(value) is not list:
        value = structured(value)
        if isinstance(value, dict) and depth and (inner := _list_inside(value)) is not None:
            return read_documents(inner, depth - 1)
        if isinstance(value, str) and _NO_TEXT.fullmatch(value):
            return []
        value = list(value) if isinstance(value, tuple) else [value]
    chunks = []
    for item in value:
        if type(item) is str:
            if item and not item.isspace() and (" " in item or not _ADDRESS.fullmatch(item)):
                chunks.append(Chunk(item))
        elif isinstance(item, dict):
            if chunk := _known_document(item) or _unknown_document(item):
                chunks.append(chunk)
        elif isinstance(item, list | tuple) and depth:
            if item and type(item[0]) is tuple:
                chunks += read_documents([as_mapping(item)], depth - 1)
            else:  # one list a query, or a pair of document and score
                chunks += read_documents(list(item), depth - 1)
        elif not isinstance(item, int | float) and (text := as_text(item)):
            chunks.append(Chunk(text))
    return chunks


def _list_inside(value: dict[Any, Any]) -> Any:
    if isinstance(first_of(value, _TEXT_KEYS), str):
        return None
    for key in _LIST_KEYS:
        inner = value.get(key)
        if isinstance(inner, list):
            return inner
        if isinstance(inner, dict) and isinstance(inner.get(key), list):  # Elasticsearch's hits.hits
            return inner[key]
    return None


def _known_document(item: dict[Any, Any], depth: int = 2) -> Chunk | None:
    for key in _TEXT_KEYS:
        text = item.get(key)
        if text:
            if type(text) is not str:
                blocks = dicts_in([text] if isinstance(text, dict) else text)
                text = "\n".join(filter(None, (as_str(block.get("text")) for block in blocks)))
            if text and not text.isspace():
                return Chunk(text, _uri_of(item))
    for key in _WRAPPERS if depth else ():
        if isinstance(item.get(key), dict) and (chunk := _known_document(item[key], depth - 1)):
            return Chunk(chunk.content, chunk.doc_uri or _uri_of(item))
    return None


def _unknown_document(item: dict[Any, Any]) -> Chunk | None:
    rest = {key: value for key, value in item.items() if key not in _NOT_TEXT and as_text(value).strip()}
    if not rest:
        if any(key in item for key in _TEXT_KEYS):
            return None  # it says itself that it is empty
        # Ids and scores alone are no context: an answer rated against them would always fail.
        rest = {key: value for key, value in item.items() if " " in as_text(value)}
    if not rest:
        return None
    texts = [value for value in rest.values() if isinstance(value, str)]
    return Chunk(texts[0] if len(rest) == len(texts) == 1 else as_text(rest), _uri_of(item))


def _uri_of(item: dict[Any, Any]) -> str | None:
    uri = item.get("doc_uri")
    if uri and type(uri) is str:
        return uri
    metadata = as_mapping(item.get("metadata"))
    for keys in (_URI_KEYS, _ID_KEYS):
        for place in (item, metadata):
            if isinstance(uri := first_of(place, keys), str | int):
                return str(uri) if isinstance(uri, str) else as_text(uri)
    return None


def read_tool_result(tool: str, result: Any) -> tuple[list[Chunk], str]:
    """A tool's result as documents if it holds any, and otherwise as text."""
    result, value = _unwrapped(result)
    retrieves = bool(_RETRIEVAL_TOOL.search(tool))
    listed = _list_inside(value) if isinstance(value, dict) else value
    chunks: list[Chunk] = []
    if isinstance(listed, list):
        if retrieves or _are_documents(listed):
            chunks = read_documents(listed)
    elif isinstance(value, str):
        chunks = documents_in_prompt(value) or (read_documents([value]) if retrieves else [])
    elif isinstance(value, dict) and (retrieves or value.get("page_content")) and (chunk := _known_document(value)):
        chunks = [chunk]
    return chunks, "" if chunks else as_text(result)


def _are_documents(items: list[Any]) -> bool:
    texts = []
    for item in items:
        if as_dict(item).get("page_content") or as_dict(item).get("type") == "search_result":
            return True
        chunk = _known_document(item) if isinstance(item, dict) else Chunk(as_str(item))
        if not chunk or not chunk.content:
            return False
        texts.append(chunk.content)
    # Sentences, rather than names or times. Some scripts have no spaces.
    return any(text.count(" ") >= 5 or (len(text) >= 15 and not text[:15].isascii() and "。" in text) for text in texts)


def _unwrapped(result: Any) -> tuple[Any, Any]:
    """The tool's own result, as logged and parsed, without the envelopes of frameworks and MCP."""
    value = structured(result)
    for _ in range(_MAX_WRAPPING):
        if isinstance(value, dict) and "tool_name" in value and "raw_output" in value:
            raw = value["raw_output"]
            result = raw if isinstance(raw, list) or _list_inside(as_dict(raw)) else value.get("blocks") or raw
        elif isinstance(value, dict) and "content" in value and ("tool_call_id" in value or "isError" in value):
            result = value["content"]
        elif isinstance(value, dict) and value.get("type") in ("tool", "constructor") and first_of(value, _SERIALISED):
            result = first_of(value, _SERIALISED)
        elif isinstance(value, dict) and "output" in value and value.keys() <= {"output", "kwargs"}:
            result = value["output"]
        elif isinstance(value, list) and len(value) == 1 and _is_text_block(value[0]):
            result = value[0]["text"]
        else:
            break
        value = structured(result)
    return result, value


def _is_text_block(block: Any) -> bool:
    if not isinstance(block, dict) or not isinstance(block.get("text"), str):
        return False
    return len(block) == 1 or first_of(block, ("type", "block_type")) in ("text", "input_text", "output_text")
