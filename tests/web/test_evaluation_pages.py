"""From ticked requests to a dataset, its evaluations and their comparison."""

import json

import pytest

from monitor import evaluate, forget, get_evaluation
from tests.helpers import NAME
from tests.web.helpers import BASE, Page, visit

pytestmark = pytest.mark.integration


def add(client, *ids, dataset="failures"):
    return client.post(f"{BASE}/add-to-evals", data={"dataset": dataset, "id": ids, "next": f"{BASE}/logs?range=1h"})


def test_a_dataset_is_filled_edited_exported_and_deleted(filled, client):
    assert "tick the requests first" in Page(add(client)).text
    assert "no request with the id" in Page(add(client, "r999"), 400).text
    assert "failures: 2 added" in Page(add(client, "r0", "r2")).text
    assert "1 added, 1 already there" in Page(add(client, "r2", "r4")).text
    client.post("/datasets/failures/reference", data={"id": "r2", "answer": "Two\r\nlines"})
    client.post("/datasets/failures/reference", data={"id": "r0", "answer": "None"})
    client.post("/datasets/failures/remove", data={"id": "r4"})
    assert "failures 2 2 " in visit(client, "/datasets").text
    items = json.loads(client.get("/datasets/failures/export.json").content)
    assert [(item["question"], item["answer"]) for item in items] == [
        ("Question 0?", "None"),
        ("Question 2?", "Two\nlines"),
    ]
    assert "No datasets yet" in Page(client.post("/datasets/failures/delete")).text


def test_two_runs_are_compared(model_server, client):
    model_server.no_marker = "made up"
    questions = [{"id": n, "question": f"Question {n}?"} for n in range(26)]
    for alias, answer in (("good", "A fact."), ("bad", "It is made up.")):
        evaluate(questions, app=lambda _, said=answer: said, metrics=["safety", "relevance_to_query"], alias=alias)
    assert "bad run-2" in visit(client, "/evaluations").text
    assert "Safety 0.000 26 rated" in visit(client, "/evaluations/bad").text
    assert visit(client, "/evaluations/bad", page=2).text.count("It is made up.") == 1
    page = visit(client, "/compare", a="good", b="bad")
    assert "Safety Worse 1.000 0.000 -1.000" in page.text
    assert "Worse good A fact." in page.text
    assert "26 questions, worst first" in page.text
    [radar] = page.charts.values()
    assert [radar[name]["values"][radar["axes"].index("Safety")] for name in ("good", "bad")] == [1, 0]
    assert "did you mean 'good'" in visit(client, "/compare", 404, a="god", b="bad").text


def test_an_unknown_dataset_or_evaluation_is_not_found(filled, client):
    for _ in ("with no dataset", "with another one"):
        for address in ("/datasets/nope", "/datasets/nope/export.csv", "/evaluations/nope", "/evaluations/run-9"):
            visit(client, address, 404)
        for action in ("reference", "remove", "delete"):
            assert "'nope'" in Page(client.post(f"/datasets/nope/{action}", data={"id": "r0"}), 404).text
        add(client, "r0")


def test_a_run_is_summed_up_again_when_its_requests_are_forgotten(filled, model_server, client):
    add(client, "r0", "r1", "r3")
    model_server.no_marker = "Question 0?"
    before = evaluate("failures", metrics=["groundedness"], alias="logged")
    assert before.rows["groundedness/score"].to_list() == [0, 1, 1]
    forget(NAME, "r0")
    assert get_evaluation("logged").run.item_count == 2
    assert "Groundedness 1.000 2 rated" in visit(client, "/evaluations/logged").text
    forget(NAME, ["r1", "r3"])
    assert get_evaluation("logged").scores == {"groundedness": None}
    visit(client, "/evaluations/logged")


def test_the_newest_version_is_compared_with_the_one_before(filled, client):
    text = visit(client, f"{BASE}/versions").text
    assert "Against 1, 2 is worse on groundedness" in text
    assert "Groundedness Worse 1.000 0.500" in text
    assert "Nothing to compare" in visit(client, f"{BASE}/versions", range="24h", a="1", b="2").text
