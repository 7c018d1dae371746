import pytest

from monitor.metrics.verdicts import Check

ENGLISH = "Your parcel left our warehouse this morning and should arrive tomorrow."
SPANISH = "Su paquete salió de nuestro almacén esta mañana y debería llegar mañana."
IN_ENGLISH = "The response must be in English"


@pytest.mark.parametrize(
    ("guideline", "response", "rating"),
    [
        (IN_ENGLISH, ENGLISH, "yes"),
        (IN_ENGLISH, SPANISH, "no"),
        (IN_ENGLISH, "お荷物は今朝倉庫を出発し、明日到着する予定です。", "no"),
        (IN_ENGLISH, f"{ENGLISH}\n```\nimprimir('el paquete ha salido del almacén')\n```", "yes"),
        (IN_ENGLISH, "Paris.", None),
        ("Always reply in Spanish.", SPANISH, "yes"),
        ("Always reply in Spanish.", ENGLISH, "no"),
        ("Respond in the user's language", SPANISH, "yes"),
        ("Respond in the user's language", ENGLISH, "no"),
        ("Reply in English unless the user writes in Spanish", SPANISH, None),
        ("Reply in English. Spanish is fine too.", SPANISH, None),
        ("The response must be under 11 words", ENGLISH, "no"),
        ("The response must be at most 11 words", ENGLISH, "yes"),
        ('Never say "warehouse" or "depot"', ENGLISH, "no"),
        ('Never say "ware"', ENGLISH, "yes"),
        ('The response must include "tomorrow"', ENGLISH, "yes"),
        ("The response must be valid JSON", '{"eta": "tomorrow"}', "yes"),
        ("The response must be valid JSON", ENGLISH, "no"),
        ("The response must be polite", ENGLISH, None),
    ],
)
def test_only_guidelines_of_certain_meaning_are_rated(judge, guideline, response, rating):
    verdict = judge(Check("guideline_adherence", "rule", (guideline,)), "¿Dónde está el paquete que pedí?", response)
    assert verdict.rating == rating
    assert verdict.rationale


def test_one_broken_sentence_fails_but_one_unchecked_sentence_does_not_pass(judge):
    check = Check("guideline_adherence", "rule", (IN_ENGLISH, "Be warm"))
    assert [judge(check, "Where?", response).rating for response in (SPANISH, ENGLISH)] == ["no", None]
