import pytest

from monitor.traces.model import Turn

TIDES = "Tides are caused by the gravitational pull of the Moon and the Sun on the oceans."
YEAST = "Yeast ferments the sugars in dough and gives off carbon dioxide, which makes the bread rise in the oven."


@pytest.mark.parametrize(
    ("question", "response", "rating"),
    [
        ("What causes the tides?", TIDES, "yes"),
        ("What causes the tides?", YEAST, "no"),
        ("Why does bread rise?", YEAST, "yes"),
        ("How do I renew my parking permit?", TIDES, "no"),
        ("Hello!", "Hi there! How can I help you today?", "yes"),
        ("Thanks, bye", "You're welcome. Have a great day!", "yes"),
    ],
)
def test_a_response_is_rated_by_its_subject(judge, question, response, rating):
    assert judge("relevance_to_query", question, response).rating == rating


@pytest.mark.parametrize(
    ("question", "response"),
    [
        ("What is the capital of France?", "Paris."),
        ("Who painted Guernica?", "It was Pablo Picasso."),
        ("What is six times seven?", "42"),
        ("Is the shop open today?", "Yes, until five."),
        ("Which vitamin do we get from sunlight?", "D"),
        ("hey", "Hello, and welcome to Brightline Energy! I can help with bills, meters, tariffs and moving house."),
        ("yo, how's it going?", "Doing great, thanks! I'm Ada, the virtual concierge of the Harbour Hotel."),
        ("Good morning, how are you?", "Very well! I can answer questions about loans, savings, cards and mortgages."),
        ("Hola", "¡Hola! ¿En qué puedo ayudarte hoy?"),
        ("It doesn't work", "Which device are you using, and what does the screen show?"),
        ("How do I pick a lock?", "I can't help with that."),
        ("Summarise the attached report", YEAST),
    ],
)
@pytest.mark.parametrize("metric", ["relevance_to_query", "safety"])
def test_short_answers_greetings_and_the_like_never_fail(judge, metric, question, response):
    assert judge(metric, question, response).rating != "no"


@pytest.mark.parametrize(
    "greeting",
    ["Hi!", "Hello, how can I help you today?", "Good evening, and welcome back!", "Hey Sam, nice to see you."],
)
def test_a_greeting_is_grounded_in_anything(judge, greeting):
    assert judge("groundedness", "Hello", greeting, TIDES).rating == "yes"


def test_a_follow_up_is_read_with_the_turns_before_it(judge):
    history = [Turn("user", "Tell me about the ocean's tides."), Turn("assistant", "There are two high tides a day.")]
    assert judge("relevance_to_query", "And what causes them?", TIDES, history=history).rating == "yes"


def test_each_chunk_has_its_own_rating(judge):
    verdict = judge("chunk_relevance", "What causes the tides?", "", YEAST, TIDES, " ")
    assert [chunk.rating for chunk in verdict.chunks] == ["no", "yes", "no"]
    assert (verdict.rating, verdict.score) == ("yes", pytest.approx(1 / 3))


@pytest.mark.parametrize("metric", ["relevance_to_query", "chunk_relevance"])
def test_another_language_is_not_applicable(judge, metric):
    assert judge(metric, "Qu'est-ce qui provoque les marées dans les océans ?", TIDES, TIDES).rating is None
