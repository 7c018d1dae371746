"""Crashes, dead targets, and tables that others touch."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import polars as pl
import pytest

from monitor import ConfigError, get_monitor, refresh_monitor, update_monitor
from monitor.pipeline import publish
from monitor.publishing import changes, database
from monitor.publishing.publisher import Publisher
from tests.helpers import append, row, watch
from tests.publishing.targets import days
from tests.servers import free_port


class Killed(BaseException):
    pass


def killed_after(pages_written, monkeypatch):
    """A run that dies after a write, and before it can record it."""
    pages, left = changes.Changes.pages, [pages_written]

    def fatal(self, day):
        for page in pages(self, day):
            yield page
            left[0] -= 1
            if not left[0]:
                raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(changes.Changes, "pages", fatal)
        refresh_monitor("bot")


def test_a_crash_loses_nothing_and_doubles_nothing(log, target, sent, monkeypatch):
    watch(append(log, days(3, 2)), metrics=[], publish=target.url)
    killed_after(2, monkeypatch)
    assert sent() == target.ids() == ["r0", "r1", "r2", "r3"]
    append(log, [row(0, response="Answer 0. And more.")])
    target.refresh()
    assert sent() == ["r0", "r2", "r3", "r4", "r5"]


@pytest.mark.slow
def test_a_change_that_was_half_sent_and_then_undone_is_undone(model_server, log, sqlite, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    watch(append(log, days(2, 2)), publish=sqlite.url)
    sqlite.refresh()
    update_monitor("bot", {"metrics": []})
    killed_after(1, monkeypatch)
    assert {row["evaluation_status"] for row in sqlite.rows()} == {"skipped", "to_process"}
    update_monitor("bot", {"metrics": ["safety"]})
    sqlite.refresh()


def test_a_long_fill_is_done_in_rounds_of_one_run(log, sqlite, monkeypatch):
    rounds, advance = [], Publisher.advance
    monkeypatch.setattr(publish, "PUBLISHING_SECONDS", 0)
    monkeypatch.setattr(Publisher, "advance", lambda *given: rounds.append(advance(*given)) or rounds[-1])
    watch(append(log, days(3, 2)), metrics=[], publish=sqlite.url)
    sqlite.refresh()
    assert rounds == [False, False, True]


def test_a_dropped_or_emptied_table_is_filled_again(log, target):
    watch(append(log, days(2, 2)), metrics=[], publish=target.url)
    target.refresh()
    target.drop()
    target.refresh()
    target.delete("1 = 1")
    append(log, [row("new", age=timedelta())])
    target.refresh()


@pytest.mark.slow
def test_old_rows_that_went_missing_are_back_within_a_day(log, sqlite, travel):
    watch(append(log, days(2, 2)), metrics=[], publish=sqlite.url)
    sqlite.refresh()
    sqlite.delete("request_id = 'r3'")
    travel(days=1)
    sqlite.refresh()


def test_a_changed_target_is_filled_and_so_is_the_first_on_return(log, sqlite, delta):
    watch(append(log, days(1, 2)), metrics=[], publish=sqlite.url)
    sqlite.refresh()
    update_monitor("bot", {"publish": delta.url})
    append(log, [row(0, response="Answer 0. And more.")])
    delta.refresh()
    update_monitor("bot", {"publish": sqlite.url})
    sqlite.refresh()


@pytest.mark.slow
def test_monitors_share_a_table(model_server, log, target):
    append(log, days(2, 2))
    metrics = {"a": "safety", "b": "groundedness", "c": "relevance_to_query"}
    for name, metric in metrics.items():
        watch(log, name, metrics=[metric], publish=target.url)
    together = threading.Barrier(len(metrics))

    def at_once(name):
        together.wait()
        return refresh_monitor(name).problems

    with ThreadPoolExecutor(len(metrics)) as pool:
        assert list(pool.map(at_once, metrics)) == [[], [], []]
    target.assert_equal_to_the_view()
    target.drop()
    assert all(refresh_monitor(name).ok for name in metrics)
    target.assert_equal_to_the_view()


@pytest.mark.slow
def test_a_delta_table_may_be_optimized_by_another_program(log, delta):
    append(log, days(1, 3))
    for name in "ab":
        watch(log, name, metrics=[], publish=delta.url)
        refresh_monitor(name)
    delta.table().optimize.compact()
    assert len(delta.table().file_uris()) == 1
    append(log, [row(0, response="Answer 0. And more.")])
    refresh_monitor("a")
    delta.refresh("b")


def test_a_strangers_table_is_left_alone(log, sqlite, delta, tmp_path):
    sqlite.run("create table evaluated_traces as select 'r0' as request_id, 'bot' as endpoint_name")
    pl.DataFrame({"request_id": ["r0"]}).write_delta(delta.url)
    watch(append(log, days(1, 1)), metrics=[])

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and "home" not in path.parts}

    before = files()
    for url in (sqlite.url, delta.url, log.parent):
        update_monitor("bot", {"publish": url})
        [problem] = refresh_monitor("bot").problems
        assert "left alone" in problem
    assert files() == before


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:${PASSWORD}@127.0.0.1:PORT/db", "Connection refused"),
        ("postgresql://me:hunter2@127.0.0.1:PORT/db?sslpassword=hunter2", "Connection refused"),
        ("postgresql://me:a@hunter2@127.0.0.1:PORT/db", "%40"),
        ("${WHOLE}", "Connection refused"),
        ("postgresql://me:${UNSET}@127.0.0.1:PORT/db", "UNSET is not set"),
        ("mysql+pymysql://me:hunter2@127.0.0.1:PORT/db", "'pymysql' is missing"),
        ("warehouse://me:hunter2@127.0.0.1:PORT/db", "No SQLAlchemy dialect for 'warehouse'"),
        ("sqlite://", "names no file"),
    ],
)
def test_a_dead_target_is_a_problem_with_no_secret_in_it(log, monkeypatch, caplog, url, cause):
    port = str(free_port())
    monkeypatch.setenv("PASSWORD", "p@ss/ hunter2%")
    monkeypatch.setenv("WHOLE", f"postgresql://me:hunter2@127.0.0.1:{port}/db")
    watch(None, metrics=[], publish=url.replace("PORT", port))
    [problem] = refresh_monitor("bot").problems
    assert problem.startswith("Cannot publish to ") and cause in problem
    assert "hunter2" not in problem + caplog.text


def test_the_run_goes_on_while_the_target_is_down_and_catches_up_after(model_server, log, postgres, postgres_server):
    watch(append(log, days(1, 2)), publish=postgres.url)
    postgres.refresh()
    postgres_server.stop()
    try:
        append(log, [row("new")])
        report = refresh_monitor("bot")
    finally:
        postgres_server.start()
    assert (report.judged, len(report.problems)) == (1, 1)
    postgres.refresh()


def test_postgres_takes_any_id_and_has_lists_as_json(log, postgres):
    ids = ["a\0", "a\ufffd", *("".join(chr(0x4E00 + n * 7919 % 20000) for n in range(3000)) + end for end in "xy")]
    append(log, [row(n, request_id=request_id) for n, request_id in enumerate(ids)])
    postgres.run('create schema "Team"')
    watch(log, metrics=[], publish={"url": postgres.url, "table": "Team.results"})
    assert refresh_monitor("bot").ok
    found = postgres.run("""select retrieved_context -> 0 ->> 'content' as fact from "Team".results order by 1""")
    assert [row["fact"] for row in found] == [f"Fact {n}." for n in range(4)]


def test_long_names_are_short_apart_and_readable():
    prefix = "response/llm_judged/guideline_adherence"
    assert database.column_name(f"{prefix}/english/rating", 63) == f"{prefix}/english/rating"
    assert database.column_name(f"{prefix}/english/sample_probability", 63) == (
        "guideline_adherence/english/sample_probability"
    )
    long = [
        f"{prefix}/{a * n}{b}/{part}"
        for a in "x日"
        for n in range(99)
        for b in "ab"
        for part in ("rating", "error_message")
    ]
    short = {database.column_name(name, 63) for name in set(long)}
    assert len(short) == len(set(long))
    assert all(len(name.encode()) <= 63 and name.endswith(("/rating", "/error_message")) for name in short)


def test_relative_paths_are_resolved_when_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for given, saved in {"out": f"{tmp_path}/out", "sqlite:///a.db": f"sqlite:///{tmp_path}/a.db"}.items():
        watch(None, given, publish=given)
        assert get_monitor(given).monitoring_config["publish"]["url"] == saved


@pytest.mark.parametrize(
    ("publish", "hint"),
    [
        ("results.db", "sqlite:///results.db"),
        ("results.csv", "cannot be kept up to date"),
        ("gs://bucket/results", "gs:// is not supported"),
        ({"url": "out", "table": "../up"}, "is not a name"),
        ({"url": "out", "tabel": "x"}, "did you mean 'table'"),
    ],
)
def test_a_mistaken_setting_is_refused(publish, hint):
    with pytest.raises(ConfigError, match=hint):
        watch(None, publish=publish)
