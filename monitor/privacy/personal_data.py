"""The kinds of personal data that can be told by their shape, and finding them in text with RE2."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from ipaddress import ip_address
from types import ModuleType
from typing import Any, NamedTuple

import re2

ALL = "all"  # in `redact`, every kind
_MEMORY_BYTES = 64 * 2**20
# A number goes on through a dash or a point, as in a UUID, a decimal fraction or a long version.
_JOINED_BEFORE = re.compile(rb"(?:[0-9][.-]|(?<![A-Za-z])[A-Fa-f]{1,2}-|[0-9][A-Fa-f]{3}-)\Z")
_JOINED_AFTER = re.compile(rb"[A-Za-z0-9]|\.[0-9]|-[0-9A-Fa-f]{4}")
_GROUP_END = re.compile(rb"[A-Za-z0-9](?![A-Za-z0-9])")


def _anything(_: str) -> bool:
    return True


@dataclass(frozen=True, slots=True)
class Shape:
    """A pattern for RE2, and a check of what it finds."""

    pattern: str
    is_real: Callable[[str], bool] = _anything
    number: bool = False  # short, and nothing if it is part of a longer number or id; it may catch a group too many
    labelled: bool = False  # told by the word before it; the last group that matched is the value


def _passes(standard: str, **options: bool) -> Callable[[str], bool]:
    return lambda text: bool(_standard(standard).is_valid(text, **options))


@cache
def _standard(name: str) -> ModuleType:
    return import_module(f"stdnum.{name}")


def _digits(least: int, most: int) -> Callable[[str], bool]:
    return lambda text: least <= sum(map(str.isdigit, text)) <= most


def _is_card(text: str) -> bool:
    digits = re.sub(r"\D", "", text)
    return len(digits) >= 13 and _passes("luhn")(digits)


def _is_iban(text: str) -> bool:
    plain = text.replace(" ", "").replace("-", "")
    quick, full = _passes("iso7064.mod_97_10"), _passes("iban", check_country=False)
    return len(plain) >= 15 and quick(plain[4:] + plain[:4]) and full(plain)


def _is_address(text: str) -> bool:
    try:
        address = ip_address(text)
    except ValueError:
        return False
    return address.version == 4 or len(re.findall(r"\w+", text)) > 2  # and not a slice such as [1::2]


def _is_no_plain_word(text: str) -> bool:
    return not re.fullmatch(r"\W*(?:[^\W\d_]+(?:['’-][^\W\d_]+)*)?\W*", text)


_LABEL_END = r"(?:[ _.-]?(?:number|num|no))?(?: me)?(?: (?:is|at|on))?[\s\"'.:=#]{1,6}"
_LETTER = r"\p{Latin}\p{Greek}\p{Cyrillic}0-9"
_GAP = r"[ \x{a0}\x{202f}\x{2010}-\x{2013}.-]"
_KEY_WORD = r"(?:api[ _-]?key|(?:access|auth|refresh|session)[ _-]?token|(?:secret|private|access)[ _-]?key|_secret)"
_PASSWORD_WORD = r"(?:password|passwd|passphrase|passcode)"


def _credential(word: str) -> tuple[Shape, ...]:
    return (
        Shape(rf"""(?i){word}["']?\s*[:=]\s*(?:"([^"\n]+)"|'([^'\n]+)')""", labelled=True),
        Shape(rf"""(?i){word}=([^\s"'\\&;]+)""", labelled=True),
        Shape(rf"""(?i){word}(?: ?:| is:?| =) *["']?([^\s"'\\]{{4,}})""", _is_no_plain_word, labelled=True),
    )


KINDS: dict[str, tuple[Shape, ...]] = {
    "email": (
        Shape(
            rf"[{_LETTER}_][{_LETTER}_.%+-]*(?:'[{_LETTER}_.+-]+)?(?:@|%40)(?:[{_LETTER}-]+\.)+"
            r"[\p{Latin}\p{Cyrillic}]{2,}"
        ),
    ),
    "phone": (
        Shape(rf"\(?\+[1-9](?:\)?{_GAP}?\(?\d){{7,15}}", _digits(8, 15), number=True),
        Shape(rf"(?:\b1{_GAP})?(?:\([2-9]\d\d\){_GAP}?|\b[2-9]\d\d{_GAP})\d{{3}}{_GAP}\d{{4}}", number=True),
        Shape(r"(?:\(0\d{1,4}\) ?|\b0\d{1,4}(?: |/| / ))\d{2,8}(?: \d{2,6}){0,4}", _digits(10, 14), number=True),
        Shape(r"\b0\d{1,4}-\d{2,4}-\d{4}|\b0\d{2,4}-\d{6,8}|\b0\d(?:[.-]\d\d){4}", _digits(10, 12), number=True),
        Shape(
            rf"(?i)(?:phone|\btel|mobile|\bcell|\bfax|\bcall|whatsapp){_LABEL_END}(\(?\d(?:\)? ?-?\d){{6,14}})",
            lambda text: _digits(7, 15)(text) and not re.match(r"\d{4}-\d\d-\d\d\b", text),
            number=True,
            labelled=True,
        ),
    ),
    "card": (
        Shape(rf"\b(?:[3-6]\d|2[2-7])\d\d(?:{_GAP}\d{{3,6}}){{2,4}}", _is_card, number=True),
        Shape(r"\b(?:[3-6]\d|2[2-7])\d{11,17}", _is_card, number=True),
    ),
    "iban": (
        Shape(
            r"\b[A-Za-z]{2}\d\d(?:[ -]?[A-Za-z0-9]{4}){2,7}(?:[ -]?[A-Za-z0-9]{1,3})?",
            _is_iban,
            number=True,
        ),
    ),
    "ip_address": (
        Shape(r"\b\d{1,3}(?:\.\d{1,3}){3}", _is_address, number=True),
        Shape(r"\b[0-9A-Fa-f]{1,4}(?:::?[0-9A-Fa-f]{1,4}){2,7}", _is_address, number=True),
    ),
    "national_id": (
        Shape(r"\b\d{3}-\d\d-\d{4}|\b\d{3} \d\d \d{4}", number=True),  # United States
        Shape(
            rf"(?i)(?:ssn|social[ _]security|social[ _]insurance|national[ _]id|passport){_LABEL_END}"
            r"([A-Z]{0,2}\d(?:[ -]?\d){5,14})",
            number=True,
            labelled=True,
        ),
        Shape(r"\b[A-CEGHJ-PR-TW-Z]{2}(?: ?\d\d){3} ?[A-D]", number=True),  # United Kingdom
        Shape(r"\b\d{3}-\d{3}-\d{3}", _passes("ca.sin"), number=True),
        Shape(r"\b\d{3}\.\d{3}\.\d{3}-\d\d", _passes("br.cpf"), number=True),
        Shape(r"\b\d{8}-?[A-Z]", _passes("es.dni"), number=True),
        Shape(r"\b[12] ?\d\d ?\d\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d", _passes("fr.nir"), number=True),
        Shape(r"\b[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]", _passes("it.codicefiscale"), number=True),
        Shape(r"\b[2-9]\d{3} \d{4} \d{4}", _passes("in_.aadhaar"), number=True),
        Shape(r"\b[1-8]\d{5}(?:19|20)\d{9}[\dX]", _passes("iso7064.mod_11_2"), number=True),  # China
    ),
    "api_key": (
        Shape(r"\b(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|hf_|npm_|xox[a-z]-|dapi)[\w-]{20,}",
              _digits(1, 10**9)),
        Shape(r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\bAIza[\w-]{35}"),
        Shape(r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*"),
        Shape(r"-----BEGIN [A-Z ]*PRIVATE KEY-----[A-Za-z0-9+/=\s]*(?:-----END [A-Z ]*PRIVATE KEY-----)?"),
        Shape(r"\b(?:[Bb]earer|Basic) ([\w.~+/=-]{16,})", _is_no_plain_word, labelled=True),
        *_credential(_KEY_WORD),
    ),
    "password": (Shape(r"""://[^\s/:@"'\\]*:([^\s/"'\\]+)@""", labelled=True), *_credential(_PASSWORD_WORD)),
}  # fmt: skip


class Hit(NamedTuple):
    start: int  # in bytes
    end: int
    mask: bytes


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MEMORY_BYTES
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"not a pattern for RE2, which has no lookaround and no backreferences ({reason})") from None


class Finder:
    """Looks for all of its shapes in one pass, and for each alone only in a text that has one."""

    def __init__(self, shapes: Sequence[tuple[Shape, bytes]]) -> None:
        self._shapes = [(compiled(shape.pattern), shape, mask) for shape, mask in shapes]
        whole = [f"(?:{shape.pattern})" + r"(?:\b|_)" * shape.number for shape, _ in shapes]
        self._any = compiled("|".join(whole)) if shapes else None

    def hits(self, text: bytes) -> Iterator[Hit]:
        if self._any and (first := self._any.search(text)):
            for pattern, shape, mask in self._shapes:
                for start, end in _places(pattern, shape, text, first.start()):
                    yield Hit(start, end, mask)


def _places(pattern: Any, shape: Shape, text: bytes, position: int) -> Iterator[tuple[int, int]]:
    while position < len(text) and (match := pattern.search(text, position)):
        start, end = match.span(match.lastindex if shape.labelled else 0)
        real_end = next((e for e in _ends(shape, text, start, end) if shape.is_real(_decoded(text[start:e]))), start)
        if real_end > start:
            yield start, real_end
        if shape.number:
            end = real_end  # a real number may begin inside a false one
        position = max(match.start() + 1, end)


def _ends(shape: Shape, text: bytes, start: int, end: int) -> list[int]:
    if not shape.number:
        return [end]
    if _JOINED_BEFORE.search(text, max(0, start - 5), start):
        return []
    groups = [group.end() for group in _GROUP_END.finditer(text, start, end)]
    return [place for place in reversed(groups) if not _JOINED_AFTER.match(text, place)]


def _decoded(text: bytes) -> str:
    return text.decode(errors="replace")
