import json
import uuid
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import ConfigError
from monitor.config.monitoring import MonitorConfig
from monitor.privacy.redact import redactor_for


def redactor(*entries):
    return redactor_for(MonitorConfig.parse({"redact": list(entries)}).redact)


EVERYTHING = redactor("all")
KEY = "sk-" + "ant-made-up-0123456789abcdefghij"
FOUND = {
    "EMAIL": ["jane.doe+tag@mail.example.co.uk", "o'brien@example.com", "josé@exämple.de", "jane%40example.com"],
    "PHONE": [
        "+14155550123",
        "+44 20 7946 0958",
        "+49 (0)30 901820",
        "(415) 555-0123",
        "415.555.0123",
        "1-800-555-0199",
        "020 7946 0958",
        "06 12 34 56 78",
        "090-1234-5678",
        "+33\u00a06\u00a012\u00a034\u00a056\u00a078",
    ],
    "CARD": ["4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005"],
    "IBAN": ["DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "BE68 5390 0754 7034", "nl91abna0417164300"],
    "IP_ADDRESS": ["203.0.113.7", "2001:db8::8a2e:370:7334", "2001:0db8:0:0:0:ff00:42:8329"],
    "NATIONAL_ID": ["078-05-1120", "AB 12 34 56 C", "390.533.447-05", "12345678Z", "RCCMNL83S18D969H"],
    "API_KEY": [KEY, "AKIA" + "IOSFODNN7EXAMPLE", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjMifQ.c2ln"],
}
CASES = [(kind, text) for kind, texts in FOUND.items() for text in texts]


@pytest.mark.parametrize(("kind", "text"), CASES)
def test_each_kind_is_masked_wherever_it_stands(kind, text):
    for around in ("{}", "It is {}.", "see {} then", "a\n{}\nb", "'{}',", "連絡先は{}です", "{0}, {0}", "x: {}; 12"):
        assert EVERYTHING.text(around.format(text)) == around.format(f"[{kind}]")
        assert redactor(kind.lower()).text(around.format(text)) == around.format(f"[{kind}]")
    assert redactor("password").text(text) == text


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("4111 1111 1111 1111 123", "[CARD] 123"),
        ("room 4012 4111 1111 1111 1111", "room 4012 [CARD]"),
        ("call me at 4155550123", "call me at [PHONE]"),
        ("SSN: 078051120", "SSN: [NATIONAL_ID]"),
        ("my password is hunter2 ok", "my password is [PASSWORD] ok"),
        ("postgresql://app:swordfish@db/app", "postgresql://app:[PASSWORD]@db/app"),
        ("Authorization: Bearer abcDEF0123456789xyz", "Authorization: Bearer [API_KEY]"),
        ("from 203.0.113.7:8080", "from [IP_ADDRESS]:8080"),
        ("range 10.0.0.1 - 10.0.0.9", "range [IP_ADDRESS] - [IP_ADDRESS]"),
        ('{"password": "two \\"words\\"", "n": 1.50}', '{"password": "[PASSWORD]", "n": 1.50}'),
        ('{"card":4111111111111111,"phone":4155550123}', '{"card":"[CARD]","phone":"[PHONE]"}'),
        ('{"a": "x@example.com", "a": NaN, "y@example.com": 1}', '{"a": "[EMAIL]", "a": NaN, "[EMAIL]": 1}'),
        ('{"cut": "to\\njane\\u0040example.com and', '{"cut": "to\\n[EMAIL] and'),
        ("{'text': 'card:\\n4111111111111111'}", "{'text': 'card:\\n[CARD]'}"),
    ],
)
def test_what_stands_around_it_stays(text, masked):
    assert EVERYTHING.text(text) == masked


def test_ids_times_and_plain_numbers_stay():
    random = Random(1)
    texts = [
        "2026-03-14T09:30:00.123456+05:45, 14.03.2026 09:30, 01-02-2026 10:30, 01/02/2026 10, 12:30:45",
        "1767525786 1767525786123 1767525786123456789, 0.4111111111111111 and 1,234,567.89",
        "version 1.2.3.4.5, order 4111111111111112, a[1::2], std::vector, @handle, 300 400 500, 999.1.1.1",
        "Your password is incorrect. Reset your password: click here. We call on 2026-03-14",
        *(str(uuid.UUID(int=random.getrandbits(128))) for _ in range(2000)),
        *(random.randbytes(size).hex() for size in (8, 16) for _ in range(1000)),
        *(str(random.random()) for _ in range(1000)),
    ]
    assert [text for text in texts if EVERYTHING.text(text) != text] == []


@settings(max_examples=150)
@given(st.sampled_from(CASES), st.text('"\\\n\t {é😀', max_size=6), st.integers(1, 4), st.booleans())
def test_json_in_json_is_masked_and_stays_valid(case, noise, depth, only_ascii):
    def wrapped(text):
        text = f"{noise}\n{text}\n{noise}"
        for _ in range(depth):
            text = json.dumps({"content": [text, 1]}, ensure_ascii=only_ascii)
        return text

    def unwrapped(text):
        for _ in range(depth):
            text = json.loads(text)["content"][0]
        return text

    kind, text = case
    masked = EVERYTHING.text(wrapped(text))
    assert unwrapped(masked) == unwrapped(wrapped(f"[{kind}]"))
    assert EVERYTHING.text(masked) == masked


@settings(max_examples=150)
@given(st.sampled_from([r"\w+", r'\S+"', ".+", r"\d", r"^a.*$", r"\\."]), st.text('ab1"\\\n ,é', max_size=12))
def test_no_pattern_can_break_json(pattern, text):
    own = redactor({"pattern": pattern})
    masked = own.text(json.dumps([text, 12, None]))
    assert json.loads(masked)[2] is None


def test_patterns_of_ones_own():
    own = redactor(
        {"name": "order", "pattern": r"(?i)ord-\d+"}, {"pattern": r"^\d{5}$"}, {"pattern": "[A-Z]{5}"}, "email"
    )
    masked = own.text('{"zip": "12345", "text": "Ord-7 of 12345 by a@example.com"}')
    assert masked == '{"zip": "[REDACTED]", "text": "[ORDER] of 12345 by [EMAIL]"}' == own.text(masked)


def test_the_half_of_a_value_before_a_cut_goes_too():
    assert EVERYTHING.excerpt("the card 4111 1111 1111 11…") == "the card …"
    assert EVERYTHING.excerpt("'to jane.doe@exam…' is no time") == "'to …' is no time"


def test_a_text_that_would_stall_a_backtracking_engine_is_done():
    text = "a" * 200_000 + "!"
    assert redactor("all", {"pattern": "(a+)+$"}).text(text) == text


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("emails", "did you mean 'email'"),
        (r"\d+", "{pattern: ...}"),
        ({"pattern": "(?<=a)b"}, "no lookaround"),
        ({"pattern": "("}, "missing )"),
        ({"pattern": r"\d*"}, "empty text"),
        ({"regex": "a"}, "unknown key 'regex'"),
    ],
)
def test_a_mistake_is_named(entry, said):
    with pytest.raises(ConfigError) as refusal:
        redactor(entry)
    assert said in str(refusal.value)
