"""Documents that an app pasted into its prompt.

A wrong find is worse than none, as an answer would be rated against instructions. So the prompt must mark them.
"""

import re
from functools import lru_cache
from itertools import islice

from monitor.traces.model import Chunk

_NOUN = (
    r"(?:contexts?|passages?|documents?|docs|sources|excerpts?|snippets|chunks|search results|knowledge base|articles)"
)
_TAG = re.compile(
    r"<(document|doc|passage|chunk|source|search_result|excerpt|context|documents|retrieved_context)(\s[^<>]{0,500})?>",
    re.I,
)
_CONTAINERS = ("context", "documents", "retrieved_context")
_TAG_URI = re.compile(r"""\b(?:source|uri|url|href)=["']([^"']+)""")
_INNER_SOURCE = re.compile(r"<source>([^<]*)</source>")
_INNER_CONTENT = re.compile(r"<(document_contents?|content)>")
_HEADING = re.compile(
    rf"\n(?=[#*=\-A-Za-z \t])[#*=\- \t]{{0,8}}+((?:retrieved|relevant|reference|supporting|source) )?({_NOUN})"
    r"(?: information)?(?: is below\.|[*]{0,2}:[*]{0,2}|[*=\- ]{0,8}(?=\r?\n))",
    re.I,
)
_ANNOUNCEMENT = re.compile(
    rf"\b(?:following|these|below (?:is|are)|here (?:is|are)) (?:\w+ ){{0,3}}{_NOUN}\b|\b{_NOUN} below\b", re.I
)
_ANNOUNCING = ("following", "these", "below", "here is", "here are")  # far quicker to rule out than the pattern
_RULES_HEADING = re.compile(r"rules|instructions|guidelines|steps|examples?|options|format|\bcite|citation", re.I)
_REFERENCE = re.compile(
    rf"\b(?:following|provided|given|retrieved|these|this|below|above|from the|on the|(?:use|using|only) the) "
    rf"(?:\w+ ){{0,3}}{_NOUN}\b|\b{_NOUN}(?: information)? (?:is )?(?:below|above|given|provided)",
    re.I,
)
_END = re.compile(
    r"\n[#* ]{0,6}(?:(?:user )?(?:question|query)|instructions?|rules|guidelines|task|answer|chat history)"
    r"[*]{0,2}(?::|\r?\n)",
    re.I,
)
_RULE = re.compile(r'\n(?:-{3,}+|={3,}+|"""|```)[ \r]*+(?=\n|$)')
_NUMBERED = re.compile(
    r"\n(?:\[(?:(?:doc|document|source|passage) ?)?\d{1,3}\]:?|(?:document|doc|source|passage|chunk) \[?\d{1,3}\]?:)\s",
    re.I,
)
_LISTED = re.compile(r"\n(?:\d{1,3}[.)]|[-*•]) ")
_INSTRUCTION = re.compile(
    r"(?:[-*•] |\d[.)] |\[1\] )?(?:you|your|always|never|do not|don't|be|cite|answer|if the)\b", re.I
)
_BLANK_LINE = re.compile(r"\n\r?\n")
_SOURCE_LINE = re.compile(r"(?:source|file_path|url): (\S+)")
_LEAD_IN_CHARS = 2000
_LONGEST_REMEMBERED = 100_000
_MAX_HEADINGS = 4


def documents_in_prompt(text: str) -> list[Chunk]:
    if "\n" not in text and "<" not in text:
        return []
    chunks = _remembered(text) if len(text) <= _LONGEST_REMEMBERED else _documents(text)
    return [Chunk(chunk.content, chunk.doc_uri) for chunk in chunks]  # copies, as callers may change theirs


def _documents(text: str) -> list[Chunk]:
    if "<" in text and (chunks := _tagged(text)):
        return chunks
    text = "\n" + text
    for heading in islice(_HEADING.finditer(text), _MAX_HEADINGS):
        certain = bool(heading[1]) or heading[2].lower() in ("passages", "excerpts", "chunks", "search results")
        if chunks := _section(text, heading.end(), certain=certain, headed=True):
            return chunks
    if (first := text.find("\n[1] ")) >= 0:
        return _numbered_sources(text, first)
    lead_in = text[:_LEAD_IN_CHARS].lower()
    if any(word in lead_in for word in _ANNOUNCING) and (announcement := _ANNOUNCEMENT.search(text, 0, _LEAD_IN_CHARS)):
        return _announced(text, announcement.end())
    return []


_remembered = lru_cache(maxsize=64)(_documents)  # most requests repeat one of a few system prompts


def _numbered_sources(text: str, start: int) -> list[Chunk]:
    line_before = text[:start].rstrip().rpartition("\n")[2]
    if line_before.endswith(":") and _RULES_HEADING.search(line_before[-30:]):
        return []
    chunks = _section(text, start, certain=False, headed=False)
    is_prose = any(chunk.content.count(" ") >= 5 for chunk in chunks)
    return chunks if is_prose or _REFERENCE.search(text, max(0, start - _LEAD_IN_CHARS), start) else []


def _announced(text: str, start: int) -> list[Chunk]:
    """The documents after "Use the following context": past a colon, a ruled line, or a gap before a question."""
    line_end = text.find("\n", start)
    if line_end >= 0 and text[start:line_end].rstrip().endswith(":"):
        return _section(text, line_end, certain=False, headed=False)
    gap = text.find("\n\n", start)
    if (rule := _RULE.search(text, start, start + _LEAD_IN_CHARS)) and not 0 <= gap < rule.start() - 1:
        return _section(text, rule.start(), certain=False, headed=False)
    return _section(text, gap, certain=False, headed=False) if 0 <= gap < text.rfind("\nQuestion:") else []


def _section(text: str, start: int, *, certain: bool, headed: bool) -> list[Chunk]:
    body = "\n" + text[start:].lstrip()
    fence = _RULE.match(body)
    if fence:
        body = body[fence.end() :]
    end = (_RULE.search(body) if fence else None) or _END.search(body)
    if end:
        body = body[: end.start()]
    if _INSTRUCTION.match(body.lstrip()) and not certain:
        return []
    if _NUMBERED.match(body):
        return _pieces(_NUMBERED, body, trim_last=not end)
    if headed and not certain:  # a bare "Context" heading often introduces the assistant's job
        asks = end is not None and "que" in end[0].lower()
        if not (
            asks or _REFERENCE.search(text, max(0, start - _LEAD_IN_CHARS), start) or _REFERENCE.search(text[-300:])
        ):
            return []
    return _pieces(_LISTED, body, trim_last=not end) if _LISTED.match(body) else _paragraphs(body)


def _pieces(marker: re.Pattern[str], body: str, *, trim_last: bool) -> list[Chunk]:
    pieces = [piece.strip() for piece in marker.split(body)[1:]]
    if trim_last:  # instructions may follow the last document
        last, gap, after = pieces[-1].rpartition("\n\n")
        if gap and (_INSTRUCTION.match(after) or _REFERENCE.search(after) or after.endswith("?")):
            pieces[-1] = last.strip()
    return [Chunk(piece) for piece in pieces if piece]


def _paragraphs(body: str) -> list[Chunk]:
    chunks = []
    uri = None
    for paragraph in _BLANK_LINE.split(_RULE.sub("\n", body)):
        paragraph = paragraph.strip()
        if source := _SOURCE_LINE.fullmatch(paragraph):
            uri = source[1]
        elif paragraph:
            chunks.append(Chunk(paragraph, uri))
    return chunks


def _tagged(text: str) -> list[Chunk]:
    documents: list[Chunk] = []
    containers: list[str] = []
    unclosed: set[str] = set()
    closed_at: dict[str, int] = {}
    position = 0
    while tag := _TAG.search(text, position):
        name, position = tag[1], tag.end()
        is_citation = name.lower() == "source" and not tag[2]  # a document of that name has an id
        if is_citation or name in unclosed or position <= closed_at.get(name, 0):
            continue
        end = closed_at[name] = text.find(f"</{name}>", position)
        if end < 0:
            unclosed.add(name)
            continue
        body = text[position:end].rpartition(f"<{name}>")[2].strip()  # instructions often name the tag first
        if name.lower() in _CONTAINERS:
            containers.append(body)
            continue
        position = end
        uri = _TAG_URI.search(tag[2] or "") or _INNER_SOURCE.search(body)
        if inner := _INNER_CONTENT.search(body):
            body = body[inner.end() :].partition(f"</{inner[1]}>")[0].strip()
        if body:
            documents.append(Chunk(body, uri[1] if uri else None))
    return documents or [chunk for body in containers if not _INSTRUCTION.match(body) for chunk in _paragraphs(body)]
