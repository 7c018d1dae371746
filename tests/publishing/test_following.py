"""The published table stays equal to the view, and only what changed is sent."""

import random
from datetime import timedelta

import pytest

from monitor import backfill_monitor, refresh_monitor, update_monitor
from monitor.publishing import changes
from tests.helpers import append, row, statuses, value, watch
from tests.model_server import KEY, error
from tests.publishing.targets import days

EVERYTHING = ["safety", "groundedness", "chunk_relevance", "guideline_adherence"]
ODD = "a\0b \\u0000 \\\0 \\\\ 'q' \"q\", %s %(x)s :x ? $1 \r\n\\.\n\t\x01 日本 🙂"


def test_waiting_rows_are_updated_and_new_metrics_add_columns(model_server, log, target, sent, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    watch(append(log, days(2, 6)), sample=0.5, publish=target.url)
    target.refresh()
    waiting = statuses()["to_process"]
    assert len(sent()) == 12 > waiting > 0
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert target.refresh().judged == len(sent()) == waiting
    update_monitor("bot", {"metrics": EVERYTHING, "global_guidelines": {"tone": ["Be warm"]}, "sample": 1})
    append(log, [row("new"), row(0, response="Answer 0. And more.")])
    target.refresh()
    assert sent() == ["r0", "rnew"]
    assert [r["retrieval/llm_judged/chunk_relevance/ratings"] for r in target.rows()].count(["yes"]) == 1


def test_only_what_changed_is_sent(model_server, log, delta, sent, travel):
    watch(append(log, [*days(3, 4), row("open", response=None, status_code=None, execution_time_ms=None)]), sample=1)
    refresh_monitor("bot")
    update_monitor("bot", {"publish": delta.url, "sample": 0})
    delta.refresh()
    assert len(sent()) == 13
    version = delta.table().version()
    delta.refresh()
    assert (sent(), delta.table().version()) == ([], version)
    travel(hours=2)
    delta.refresh()
    assert (sent(), statuses()) == (["ropen"], {"processed": 12, "skipped": 1})
    append(log, [row("late", age=timedelta(days=2))])
    delta.refresh()
    assert sent() == ["rlate"]
    backfill_monitor("bot", "1d", sample=0.3, metrics=["groundedness"])
    delta.assert_equal_to_the_view()
    assert sent() == ["r0", "r1", "r2", "r3", "ropen"]
    travel(days=1)
    delta.refresh()
    assert sent() == []


@pytest.mark.slow
def test_odd_text_and_odd_names_survive(model_server, log, target):
    long = "the answer names no competitor and no price of a competitor, in "
    names = [long + "English", long + "French", "ü" * 100, 'a "b" `c` %s %(x)s :x ?', "a.b/c", "Tone"]
    chunks = [{"content": ODD, "doc_uri": ODD}, {"content": "", "doc_uri": None}]
    append(log, [row(1, request=ODD, response=ODD, retrieved_context=chunks), row(2, response="", request="NULL")])
    watch(log, "böt's %s", metrics=EVERYTHING, publish=target.url, global_guidelines={names[0]: ["Be fair"]})
    target.refresh("böt's %s")
    assert value("select response from evaluated_traces where request_id = 'r1'") == ODD
    for spelt in (names, [*names[:-1], "TONE"]):
        update_monitor("böt's %s", {"global_guidelines": {name: ["Be fair"] for name in spelt}})
        append(log, [row(spelt[-1])])
        target.refresh("böt's %s")
    assert sum(name.endswith("/rating") for name in target.rows()[0]) == len(names) + len(EVERYTHING) + 1


def test_a_monitor_with_no_rows_has_an_empty_table(target):
    watch(None, metrics=[], publish=target.url)
    assert refresh_monitor("bot").ok
    assert target.rows() == []


def test_a_large_day_goes_in_pages(log, target, sent, monkeypatch):
    monkeypatch.setattr(changes, "PAGE_ROWS", 8)
    watch(append(log, days(1, 20)), metrics=[], publish=target.url)
    target.refresh()
    assert len(sent()) == 20


@pytest.mark.slow
def test_small_delta_files_are_merged(log, delta, monkeypatch):
    monkeypatch.setattr(changes, "PAGE_ROWS", 1)
    watch(append(log, days(1, 16)), metrics=[], publish=delta.url)
    delta.refresh()
    assert len(delta.table().file_uris()) == 4


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_any_history_is_followed(model_server, hurry, log, target, travel, monkeypatch, seed):
    chance, numbers = random.Random(seed), iter(range(1000))
    unfinished = {"response": None, "status_code": None, "execution_time_ms": None}

    def arrive(**cells):
        append(log, [row(next(numbers), age=timedelta(days=chance.randrange(3)), **cells) for _ in range(4)])

    events = [
        arrive,
        lambda: arrive(**unfinished),
        lambda: append(log, [row(n, response=f"Answer {n}. More.") for n in chance.sample(range(20), 5)]),
        lambda: update_monitor("bot", {"sample": chance.choice([0, 0.3, 1])}),
        lambda: update_monitor("bot", {"metrics": chance.sample(EVERYTHING, chance.randrange(4))}),
        lambda: update_monitor("bot", {"global_guidelines": {name: ["Be"] for name in chance.sample("abC", 2)}}),
        lambda: backfill_monitor("bot", "2d", sample=chance.random(), metrics=[chance.choice(EVERYTHING)]),
        lambda: monkeypatch.setenv("ANTHROPIC_API_KEY", chance.choice(["", KEY])),
        lambda: model_server.fail(error(500), when=f"Answer {chance.randrange(20)}."),
        lambda: travel(hours=chance.choice([0.6, 13])),
    ]
    watch(log, sample=0.5, global_guidelines={"c": ["Be"]}, publish=target.url)
    arrive()
    for _ in range(14):
        for event in chance.sample(events, 3):
            event()
        refresh_monitor("bot")
        target.assert_equal_to_the_view()
