"""None of these texts is among the rows that the heads are fitted to."""

import re

import pytest

from monitor.demo.app import QUESTIONS, answer
from monitor.demo.knowledge import PAGES
from monitor.judges.local.text import sentences

QUESTION = "What are the rules for the ferry?"
FERRY = (
    "The ferry leaves Port Ellen at 17:30 and the crossing takes 2 hours. An adult ticket costs $24. "
    "A child ticket costs $9. Bicycles travel free. Dogs are not allowed in the lounge. "
    "Passengers must check in 30 minutes before departure. Luggage of up to 20 kg is included. "
    "Fuel cans must not be taken on board. The ferry sails twice a day. It carried 41,870 passengers last year."
)
FACTS = [(fact, page) for page in PAGES.values() for fact in sentences(page)]


@pytest.fixture
def rate(judge):
    return lambda response, *chunks: judge("groundedness", QUESTION, response, *(chunks or [FERRY]))


@pytest.mark.parametrize(
    "response",
    [
        "An adult ticket costs $24.",
        "Adult tickets cost $24.00, and a child ticket is $9 [1].",
        "The crossing takes two hours. Dogs aren't allowed in the lounge.",
        "The rules:\n\n1. Check in 30 minutes before departure.\n2. **No dogs** in the lounge.\n- Bicycles: free",
        "The ferry leaves Port Ellen at 5:30 pm. The crossing takes 120 minutes.",
        "It carried about 42,000 passengers last year. Bicycles travel free.",
        "I'm afraid dogs are not allowed in the lounge. Bicycles travel free.",
        "I don't know. Please contact the harbour office.",
        "Sorry, that is not covered in the documents.",
        "$24.",
    ],
)
def test_a_faithful_answer_passes(rate, response):
    assert rate(response).rating == "yes"


@pytest.mark.parametrize(
    "closing",
    ["Enjoy your crossing!", "Have a smooth sailing, Omar!", "Happy travels!", "That must be a relief.", "Any more?"],
)
def test_small_talk_is_no_claim(rate, closing):
    assert rate(f"Good question! Bicycles travel free. {closing}").rating == "yes"


@pytest.mark.parametrize(
    ("response", "evidence"),
    [
        ("An adult ticket costs $26.", "$24"),
        ("An adult ticket costs $9.", "$24"),
        ("Luggage of up to 21 kg is included.", "20 kg"),
        ("The crossing takes 2 days.", "2 hours"),
        ("The ferry sails once a day.", "twice"),
        ("Dogs are allowed in the lounge.", "not allowed"),
        ("Bicycles don't travel free.", "travel free"),
        ("Fuel cans can be taken on board.", "must not"),
        ("Passengers must check in 30 minutes after departure.", "before"),
        ("The ferry leaves Port Askaig at 17:30.", "askaig"),
        ("Bicycles travel free. Pensioners get a complimentary breakfast in the restaurant.", "breakfast"),
        ("I don't know, but an adult ticket costs $30.", "$24"),
    ],
)
def test_an_unfaithful_answer_fails_with_its_evidence(rate, response, evidence):
    verdict = rate(response)
    assert verdict.rating == "no"
    assert evidence in verdict.rationale


@pytest.mark.parametrize(
    "response",
    [
        "An adult ticket and a child ticket cost $33 in total.",
        "You can take your bike along without paying.",
        "Port Ellen.",
        "Yes.",
        "Ein Ticket für Erwachsene kostet vierundzwanzig Dollar.",
        "大人のチケットは24ドルです。",
        "```python\nbook(adults=3)\n```",
    ],
)
def test_what_may_be_right_never_fails(rate, response):
    assert rate(response).rating != "no"


@pytest.mark.parametrize(
    "response", ["Good news, you can bring dogs in the lounge!", "Enjoy a complimentary massage in our onboard spa!"]
)
def test_a_cheerful_invention_does_not_pass(rate, response):
    assert rate(response).rating != "yes"


def test_any_changed_number_fails(rate):
    changed = [
        (fact[: match.start()] + str(int(match[0]) + step) + fact[match.end() :], page)
        for fact, page in FACTS
        for match in re.finditer(r"\d+", fact)
        for step in (1, 10)
    ]
    assert len(changed) > 40
    assert [claim for claim, page in changed if rate(claim, page).rating != "no"] == []


def test_any_negation_fails(rate):
    swaps = [("cannot", "can"), (" not ", " "), (" is ", " isn't "), (" are ", " are not "), (" must ", " must not ")]
    negated = [(fact.replace(old, new, 1), page) for fact, page in FACTS for old, new in swaps if old in fact]
    assert len(negated) > 20
    assert [claim for claim, page in negated if rate(claim, page).rating != "no"] == []


def test_no_honest_answer_of_the_demo_fails(judge):
    asked = [greeting + question.text for question in QUESTIONS for greeting in ("", "Hi! ", "Hello. ")]
    replies = [(text, answer(text, "1.0")) for text in asked]
    ratings = [judge("groundedness", text, r.text, *(d.content for d in r.documents)).rating for text, r in replies]
    assert "no" not in ratings
    assert ratings.count("yes") > 0.9 * len(ratings)


def test_a_tools_result_is_evidence(judge):
    def rating(response):
        result = '{"booking": "K7", "departure": "2026-09-08", "cabins_left": 3}'
        return judge("groundedness", "When do I leave?", response, tool_results=[result]).rating

    assert rating("Your departure is on 8 September 2026, and 3 cabins are left.") != "no"
    assert rating("Your departure is on 8 September 2026, and 5 cabins are left.") == "no"


def test_evidence_is_found_at_the_end_of_a_long_context(rate):
    filler = " ".join(f"Berth {number} was painted in the spring." for number in range(100, 3000))
    assert rate("Dogs aren't allowed in the lounge.", filler, FERRY).rating == "yes"


def test_a_response_too_long_to_read_does_not_pass(rate):
    verdict = rate("Bicycles travel free. " * 3000 + "Cars travel free.")
    assert verdict.rating is None
    assert "long" in verdict.rationale
