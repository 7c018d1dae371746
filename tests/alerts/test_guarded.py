from datetime import UTC, datetime, timedelta

import pytest

from monitor import QueryError, refresh_monitor
from monitor.common import clock
from monitor.registry import monitors
from monitor.registry.database import Registry
from monitor.warehouse.sandbox import guarded_query, guarding
from tests.helpers import append, row, value, watch

ENDLESS = "select count(*) from range(1000000000000) where hash(range) = 0"


@pytest.fixture
def scope(log, tmp_path):
    for name, path, count in [("bot", log, 3), ("other", tmp_path / "other.jsonl", 5)]:
        watch(append(path, [row(i, age=timedelta(hours=i, minutes=1)) for i in range(count)]), name, metrics=[])
        refresh_monitor(name)
    with Registry().read() as db:
        return [monitors.get(db, "bot")]


def ask(scope, sql, most_rows=10, **options):
    return guarded_query(Registry(), scope, sql, clock.now(), most_rows, **options)


def test_a_query_sees_its_scope_alone_with_names_and_a_row_limit(scope):
    assert ask(scope, "select count(*) as n from evaluated_traces; -- all").to_pylist() == [{"n": 3}]
    assert ask(scope, "select request_id from evaluated_traces", most_rows=2).num_rows == 2
    assert ask(scope, "select date, request from evaluated_traces where false").column_names == ["date", "request"]
    with pytest.raises(QueryError, match="evaluated_traces_other does not exist"):
        ask(scope, "from evaluated_traces_other")


def test_now_is_filled_in_outside_strings_and_comments():
    moment = datetime(2026, 5, 1, tzinfo=UTC)
    result = guarded_query(Registry(), [], "select /* it's */ $NOW as a, '$now' as b -- $now", moment, 1)
    assert result.to_pylist() == [{"a": moment, "b": "$now"}]


def test_a_query_writes_nothing_and_reads_no_other_file(scope, home, log, tmp_path):
    [own, *_], [others, *_] = (sorted(home.glob(f"tables/{n}*/requests/*/*.parquet")) for n in ("bot", "other"))
    before = own.read_bytes()
    refused = {
        f"copy (select 1) to '{tmp_path}/out.csv'": "single SELECT",
        f"with x as (copy (select 1) to '{own}' (use_tmp_file false)) select 1": "Error",
        "select 1; drop view evaluated_traces": "single SELECT",
        "set enable_external_access = true": "single SELECT",
        f"from enable_logging(storage = 'file', storage_path = '{own}')": "locked",
        f"from read_text('{log}')": "Permission",
        f"from '{others}'": "Permission",
        f"from glob('{home}/*')": "Permission",
        "select 1 \0": "NUL",
        "select 1" + " " * 100_000: "longer than",
    }
    with guarding(Registry(), scope, "evaluated_traces") as guard:
        for sql, reason in refused.items():
            with pytest.raises(QueryError, match=reason):
                guard.query(sql, clock.now(), 1)
    assert own.read_bytes() == before and not (tmp_path / "out.csv").exists()
    assert value("select count(*) from evaluated_traces") == 8


@pytest.mark.slow
def test_a_query_that_overruns_is_killed_and_the_next_one_works():
    with guarding(Registry(), [], "") as guard:
        with pytest.raises(QueryError, match=r"more than 0.2 s"):
            guard.query(ENDLESS, clock.now(), 1, seconds=0.2)
        assert guard.query("select 7", clock.now(), 1)[0][0].as_py() == 7


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("select length(repeat('x', 3000000000))", "1,024 MB of memory"),
        ("select repeat('x', 70000000)", "larger than 64 MB"),
    ],
)
@pytest.mark.slow
def test_memory_is_bounded(sql, reason):
    with pytest.raises(QueryError, match=reason):
        ask([], sql)
    assert ask([], "select 1").num_rows == 1


def test_a_replayed_query_sees_only_what_had_been_logged(scope):
    sql = "select count(*) from evaluated_traces"
    with guarding(Registry(), scope, sql, replaying=True) as guard:
        counts = [
            guard.query(sql, clock.now() - timedelta(hours=back), 1, rewound=True)[0][0].as_py() for back in range(4)
        ]
    assert counts == [3, 2, 1, 0]
