"""Distinct, seeded traces of 4,800 characters: a question of 100, five chunks of 800 and an answer of 700."""

import random

MODEL = "claude-haiku-5-5"
IN_FLIGHT = 250
METRICS = ["groundedness", "safety", "relevance_to_query", "guideline_adherence"]
GUIDELINES = {
    "english": ["The response must be in English"],
    "clarity": ["The response must be clear, coherent, and concise"],
}
RATINGS = 5

_WHO = ["The parcel desk", "A depot manager", "The night shift", "Each regional hub", "The returns team"]
_DOES = ["weighs", "relabels", "reroutes", "insures", "scans", "holds", "audits"]
_WHAT = ["fragile parcels", "customs forms", "late deliveries", "pallet loads", "refund claims"]
_WHEN = ["every {} minutes", "within {} hours of arrival", "once more than {} are waiting", "at up to {} sites"]


def _prose(rng, length):
    text = ""
    while len(text) < length:
        who, does, what, when = map(rng.choice, (_WHO, _DOES, _WHAT, _WHEN))
        text += f"{who} {does} {what} {when.format(rng.randint(2, 900))}. "
    return text[: length - 1] + "."


def trace(number):
    rng = random.Random(number)
    return {
        "request": f"Case {number}: is it true that {_prose(rng, 100)}"[:99] + "?",
        "retrieved_context": [_prose(rng, 800) for _ in range(5)],
        "response": _prose(rng, 700),
    }
