"""Which language a text is in."""

import re
import threading
from functools import cache, lru_cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

# The detector also knows dialects and creoles, which would take the votes of their larger neighbours.
_LANGUAGES = """
af Afrikaans, am Amharic, ar Arabic, az Azerbaijani, be Belarusian, bg Bulgarian, bn Bengali, bs Bosnian, ca Catalan,
cs Czech, cy Welsh, da Danish, de German, el Greek, en English, es Spanish, et Estonian, eu Basque, fa Persian,
fi Finnish, fr French, ga Irish, gl Galician, gu Gujarati, ha Hausa, he Hebrew, hi Hindi, hr Croatian, hu Hungarian,
hy Armenian, id Indonesian, ig Igbo, is Icelandic, it Italian, ja Japanese, ka Georgian, kk Kazakh, km Khmer,
kn Kannada, ko Korean, ku Kurdish, ky Kyrgyz, lo Lao, lt Lithuanian, lv Latvian, mk Macedonian, ml Malayalam,
mn Mongolian, mr Marathi, ms Malay, mt Maltese, my Burmese, ne Nepali, nl Dutch, no Norwegian, or Odia, pa Punjabi,
pl Polish, ps Pashto, pt Portuguese, ro Romanian, ru Russian, si Sinhala, sk Slovak, sl Slovenian, so Somali,
sq Albanian, sr Serbian, sv Swedish, sw Swahili, ta Tamil, te Telugu, tg Tajik, th Thai, tl Tagalog, tr Turkish,
uk Ukrainian, ur Urdu, uz Uzbek, vi Vietnamese, xh Xhosa, yo Yoruba, zh Chinese, zu Zulu
"""
NAMES = dict(entry.split() for entry in _LANGUAGES.split(","))
SAMPLE_CHARACTERS = 2000
FEWEST_BYTES = 16  # of letters: about four English words, or six Chinese characters

_NOT_PROSE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]{1,200}`|https?://\S+|(?<!\S)[^\s@]{1,64}@\S+", re.DOTALL)
_loading = threading.Lock()


@cache
def _load() -> LanguageIdentifier:
    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    identifier.set_languages(list(NAMES))
    return identifier


def prose(text: str) -> str:
    """The text without code and addresses, which are in no language."""
    return _NOT_PROSE.sub(" ", text)


@lru_cache(maxsize=64)
def _chances(sample: str) -> dict[str, float]:
    if len("".join(filter(str.isalpha, sample)).encode()) < FEWEST_BYTES:
        return {}
    with _loading:
        identifier = _load()
    return dict(identifier.rank(sample))


def chances(text: str) -> dict[str, float]:
    """The probability of each language code, likeliest first. Empty if the text is too short to tell."""
    return _chances(text[:SAMPLE_CHARACTERS])


def other_than(code: str, text: str) -> str | None:
    """The name of the text's likeliest language, if it is clearly not the one given."""
    found = chances(text)
    best = next(iter(found), code)
    return NAMES[best] if found and found[best] > max(0.25, 20 * found[code]) else None


def foreign(text: str) -> str | None:
    """Why the heads, which know only English, cannot read this text; None if they can."""
    sample = prose(text[: 4 * SAMPLE_CHARACTERS])
    letters = [letter for letter in sample if letter.isalpha()]
    if other_than("en", sample) or 2 * sum(map(str.isascii, letters)) < len(letters):
        return "is not in English, the only language that the local judge can rate for this metric"
    return None
