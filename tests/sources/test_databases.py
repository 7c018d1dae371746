"""Tables and queries, on SQLite, a DuckDB file and PostgreSQL."""

import hashlib
import pickle
import random
import sqlite3
from contextlib import closing, contextmanager
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa

from monitor import ConfigError, create_monitor, update_monitor
from monitor.common import clock, databases
from monitor.pipeline import ingest
from monitor.pipeline.judge import Judging
from monitor.sources import sql
from monitor.sources.sql import listing
from tests.helpers import NAME, value
from tests.sources.helpers import follow, ids, refresh, set_aside, slow_but, stored

pytestmark = pytest.mark.integration

COLUMNS = "request_id text, created_at timestamptz, question text, answer text"


class Database:
    def __init__(self, url):
        self.url = url

    @contextmanager
    def transaction(self):
        with databases.connect(self.url, read_only=False, failure=RuntimeError) as db, db.begin():
            yield db

    def run(self, statement, rows=None):
        with self.transaction() as db:
            db.execute(sa.text(statement), rows)

    def time(self, **ago):
        moment = clock.now() - timedelta(**ago)
        return moment.isoformat() if self.url.startswith("sqlite") else moment

    def add(self, *numbers, db=None, **cells):
        usual = {"created_at": self.time(minutes=5), "question": "Q", "answer": "A"}
        rows = [{"request_id": f"r{number}"} | usual | cells for number in numbers]
        insert = f"insert into logs ({', '.join(rows[0])}) values ({', '.join(f':{name}' for name in rows[0])})"
        db.execute(sa.text(insert), rows) if db else self.run(insert, rows)

    def follow(self, config=None, **source):
        return follow({"url": self.url} | ({} if "query" in source else {"table": "logs"}) | source, **config or {})


@pytest.fixture(params=slow_but(["sqlite"], ["sqlite", "duckdb", "postgresql"]))
def db(request, tmp_path):
    on_server = request.param == "postgresql"
    return Database(request.getfixturevalue("postgres_url") if on_server else f"{request.param}:///{tmp_path}/app.db")


@pytest.fixture
def sqlite(tmp_path):
    return Database(f"sqlite:///{tmp_path}/app.db")


def counts(report):
    assert report.problems == []
    return report.ingested, report.replaced, report.duplicates


def test_late_rows_and_late_responses_are_taken_once_and_nothing_else_is_fetched(db, travel):
    db.run(f"create table logs ({COLUMNS})")
    db.add(1, 2)
    db.add(3, answer=None)
    db.add("ancient", created_at=db.time(days=90))
    first = db.follow()
    assert (counts(first), first.too_old) == ((3, 0, 0), 1)
    db.add(4, created_at=db.time(hours=20))
    db.add(5, created_at=db.time(days=9))
    db.run("update logs set answer = 'At last' where request_id = 'r3'")
    assert counts(refresh()) == (1, 1, 0)
    travel(hours=25)
    assert counts(refresh()) == (1, 0, 0)  # the sweep
    assert stored("request_id, response") == [(f"r{n}", "At last" if n == 3 else "A") for n in range(1, 6)]


@pytest.mark.parametrize("arrival", ["id", "updated_at"])
def test_an_arrival_column_shows_old_rows_at_once(db, arrival):
    db.run(f"create table logs ({COLUMNS}, {arrival} {'bigint' if arrival == 'id' else 'timestamptz'})")

    def at(number):
        return {arrival: number if arrival == "id" else db.time(minutes=10 - number)}

    db.add(2, **at(2))
    db.follow()
    db.add(1, created_at=db.time(days=9), **at(1))  # committed after a later one
    db.add(3, created_at=db.time(days=9), answer="The", **at(3))
    assert counts(refresh()) == (2, 0, 0)
    db.run(f"update logs set answer = 'The rest', {arrival} = :{arrival} where request_id = 'r3'", at(4))
    assert counts(refresh()) == (0, 1, 0)
    assert stored("request_id, response") == [("r1", "A"), ("r2", "A"), ("r3", "The rest")]


def test_a_transaction_that_commits_after_a_later_one_loses_nothing(postgres_url):
    db = Database(postgres_url)
    db.run("create table logs (id bigserial, request_id text, created_at timestamptz, question text, answer text)")
    with db.transaction() as slow:
        db.add(1, db=slow, created_at=db.time(days=3))
        db.add(2)
        assert db.follow().ingested == 1
        db.add(3)
        assert refresh().ingested == 1
    assert counts(refresh()) == (1, 0, 0)


def test_a_normal_run_uses_the_index_and_reads_only_the_late_window(postgres_url):
    db = Database(postgres_url)
    db.run("""create table logs as select n id, now() - interval '1 minute' * (40000 - n) created_at,
        jsonb_build_object('query', 'Q' || n) request, 'A' response, gen_random_uuid() request_id
        from generate_series(1, 40000) n""")
    db.run("create index on logs (id); create index on logs (created_at); analyze logs")
    assert db.follow().ingested == 40000
    db.run("insert into logs values (40001, now(), '\"Q\"', 'A', gen_random_uuid())")
    db.run("insert into logs values (40002, 'infinity', '\"Q\"', 'A', gen_random_uuid())")
    plans = []

    def explain(connection, cursor, statement, parameters, *_):
        if "FROM logs" in statement and "LIMIT" not in statement:
            plans.append(str(cursor.connection.execute(f"EXPLAIN {statement}", parameters).fetchall()))

    sa.event.listen(sa.Engine, "before_cursor_execute", explain)
    try:
        assert counts(refresh()) == (1, 0, 0)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", explain)
    assert plans
    assert not [plan for plan in plans if "Seq Scan" in plan]


def test_rows_of_one_moment_straddle_units_and_a_crash(db, small_slices, crash, monkeypatch):
    monkeypatch.setattr(listing, "ROWS_A_UNIT", 3)
    db.run(f"create table logs ({COLUMNS})")
    for hours in range(3):
        db.add(*range(hours * 5, hours * 5 + 5), created_at=db.time(hours=hours))
    crash(after=1)
    assert not db.follow().ok
    assert stored() == ids(*range(5))  # the newest come first
    assert refresh().ok
    assert stored() == ids(*range(15))


def test_a_query_keeps_its_colons_and_percents_and_names_are_quoted(db):
    db.run('create table "Odd ""logs""; --" ("Order" text, "When %s" timestamptz, "Q:x" text, answer text)')
    db.run(
        """insert into "Odd ""logs""; --" values ('1', :time, 'a :b 5%', 'A')""".replace(" :b", r" \:b"),
        {"time": db.time()},
    )
    columns = {"request_id": "Order", "timestamp": "When %s", "request": "Q:x"}
    assert counts(db.follow(table='Odd "logs"; --', columns=columns)) == (1, 0, 0)
    cast = "cast('2' as text)" if db.url.startswith("sqlite") else "'2'::text"
    query = (
        f"""select {cast} "Order", "When %s", "Q:x", answer from "Odd ""logs""; --" where "Q:x" like '% :b%' -- c\n;"""
    )
    update_monitor(NAME, {"source": {"table": None, "query": query}})
    assert counts(refresh()) == (1, 0, 0)
    assert stored("request_id, request") == [("1", "a :b 5%"), ("2", "a :b 5%")]


def test_nothing_is_written(db, tmp_path):
    db.run(f"create table logs ({COLUMNS})")
    db.add(1)

    def files():
        return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in tmp_path.glob("app.db*")}

    before = files()
    assert db.follow().ingested == 1
    for query in ("delete from logs returning *", "with gone as (delete from logs returning *) select * from gone"):
        update_monitor(NAME, {"source": {"table": None, "query": query}})
        assert not refresh().ok
    assert files() == before
    with db.transaction() as connection:
        assert connection.scalar(sa.text("select count(*) from logs")) == 1


def test_the_application_can_write_while_a_backlog_is_judged(sqlite, small_slices, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "ROWS_A_UNIT", 4)
    sqlite.run(f"create table logs ({COLUMNS})")
    for number in range(8):
        sqlite.add(number)
    rounds = []

    def judge(*_, **__):
        with closing(sqlite3.connect(tmp_path / "app.db", timeout=0)) as application:
            rounds.append(application.execute("begin exclusive"))

    monkeypatch.setattr(ingest, "FIRST_ROUND_SECONDS", 0)
    monkeypatch.setattr(Judging, "advance", judge)
    assert counts(sqlite.follow()) == (8, 0, 0)
    assert len(rounds) > 1


SPELLINGS = {
    "seconds": lambda moment: moment.timestamp(),
    "nanoseconds": lambda moment: int(moment.timestamp()) * 10**9,
    "offset": lambda moment: moment.astimezone(ZoneInfo("Pacific/Pago_Pago")).isoformat(" "),
    "words": lambda moment: f"{moment:%d %b %Y %H:%M:%S}",
}


@pytest.mark.parametrize("spelling", slow_but(["offset"], SPELLINGS))
def test_times_in_any_spelling_are_followed(sqlite, spelling):
    def at(**ago):
        return {"created_at": SPELLINGS[spelling](clock.now() - timedelta(**ago))}

    sqlite.run("create table logs (request_id, created_at, question, answer)")
    sqlite.add(1, **at(minutes=1))
    sqlite.add(0, **at(days=40))
    assert ("whole table" in str(sqlite.follow())) == (spelling == "words")
    sqlite.add(2, **at(hours=23))
    sqlite.add(3, **at(days=5))
    assert counts(refresh()) == (1 + (spelling == "words"), 0, 0)


@pytest.mark.slow
def test_nanoseconds_and_local_times_lose_no_row(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "ROWS_A_UNIT", 2)
    db, local = Database(f"duckdb:///{tmp_path}/app.db"), clock.now().astimezone(ZoneInfo("America/Anchorage"))
    db.run("create table logs (request_id text, created_at timestamp_ns, question text, answer text)")
    for number in range(6):
        db.add(number, created_at=f"{local:%Y-%m-%d %H:%M:%S}.{number * 700 + 1:09}")
    assert db.follow(timezone="America/Anchorage", late_window="1m").ingested == 6
    db.add(6, created_at=f"{local:%Y-%m-%d %H:%M:%S}")
    assert counts(refresh()) == (1, 0, 0)
    assert abs(value("select max(timestamp) from evaluated_traces") - local) < timedelta(seconds=1)


def test_a_row_from_the_year_9999_moves_no_mark_and_bad_rows_are_set_aside_once(sqlite):
    sqlite.run(f"create table logs ({COLUMNS}, updated_at text)")
    sqlite.add(1, updated_at=sqlite.time())
    for number, time in enumerate(["9999-01-01 00:00", "soon", None], 7):
        sqlite.add(number, created_at=time, updated_at=time)
    assert sqlite.follow().set_aside == 3
    sqlite.add(2, created_at=sqlite.time(days=5), updated_at=sqlite.time())
    again = refresh()
    assert (again.ingested, again.set_aside, len(set_aside())) == (1, 0, 3)


@pytest.mark.parametrize("time", ["created_at", None])
@pytest.mark.slow
def test_rows_without_ids_stay_apart_and_survive_a_new_column(sqlite, time):
    sqlite.run(f"create table logs ({COLUMNS})")
    moment = sqlite.time(hours=1)
    sqlite.add(1, 2, created_at=moment)
    assert sqlite.follow(columns={"request_id": None, "timestamp": time}).ingested == 2
    sqlite.run("alter table logs add column team text")
    sqlite.add(3, created_at=moment)
    assert refresh().ingested == 1


@pytest.mark.slow
def test_a_row_without_an_id_waits_for_its_response(sqlite, travel):
    sqlite.run(f"create table logs ({COLUMNS})")
    sqlite.add(1, answer=None)
    sqlite.add(2, question="Never answered", answer=None)
    assert sqlite.follow(columns={"request_id": None}).ingested == 0
    sqlite.run("update logs set answer = 'A' where request_id = 'r1'")
    refresh()
    travel(hours=25)
    refresh()
    assert stored("request, response") == [("Never answered", None), ("Q", "A")]


@pytest.mark.slow
def test_a_broken_byte_and_a_huge_row_stop_no_other(sqlite, monkeypatch):
    monkeypatch.setattr(sql, "LARGEST_ROW_BYTES", 1000)
    sqlite.run(f"create table logs ({COLUMNS})")
    sqlite.add(1)
    sqlite.add(2, 3, answer="x" * 1000)
    sqlite.run("update logs set question = cast(x'636166e9' as text)")
    assert sqlite.follow().set_aside == 2
    assert stored("request_id, request") == [("r1", "caf\ufffd")]


def test_mistakes_are_named(db, capsys):
    db.run("create table logs (frage text, antwort text)")
    assert "it has: logs" in follow(db.url).problems[0]
    assert "it has: logs" in capsys.readouterr().err  # when it is created, too
    causes = {"among: frage, antwort": {"table": "logs"}, "lugs": {"table": "lugs"}}
    causes["'seq', which is not among: frage"] = {"table": "logs", "columns": {"request": "frage"}, "cursor": "seq"}
    for cause, source in causes.items():
        update_monitor(NAME, {"source": source})
        assert cause in refresh().problems[0]


@pytest.mark.slow
def test_keys_that_do_not_fit_are_refused(log, sqlite):
    for source in ({"url": log, "table": "t"}, {"url": sqlite.url, "table": "t", "query": "select 1"}):
        with pytest.raises(ConfigError, match="table"):
            create_monitor(NAME, {"source": source})
    sqlite.run(f"create table logs ({COLUMNS})")
    assert (
        "this is a database; write the source as {url: sqlite:///" in follow(log.parent.parent / "app.db").problems[0]
    )


@pytest.mark.parametrize("form", ["u:hunter2@{}/d", "u:${{PASSWORD}}@{}/d", "u@{}/d?password=hunter2"])
def test_no_message_shows_the_password(form, postgres_server, monkeypatch, cli):
    monkeypatch.setenv("PASSWORD", "hunter2")
    url = "postgresql://" + form.format(postgres_server.url("").partition("@")[2].rstrip("/"))
    commands = [("create", NAME, f"source={url}", "source.table=logs"), ("run",), ("status",), ("get", NAME)]
    said = "".join(result.out + result.err for result in (cli(*words) for words in [*commands, ("preview", url)]))
    assert 'role "u" does not exist' in said
    assert "hunter2" not in said


@pytest.mark.parametrize("seed", range(3))
def test_units_cover_exactly_the_wanted_rows_once(seed, monkeypatch):
    monkeypatch.setattr(listing, "ROWS_A_UNIT", 7)
    dice = random.Random(seed)
    for _ in range(300):
        share, keys = dice.random(), sorted(dice.choices(range(dice.randint(1, 40)), k=dice.randint(0, 60)))
        listed = [listing.Listed(key, f"r{n}", dice.random() < share) for n, key in enumerate(keys)]
        fetched = [
            row
            for unit in pickle.loads(pickle.dumps(list(listing.units_for(listing.Range("key"), "id", listed))))
            for row in listed
            if unit.range.start <= row.key < (99 if unit.range.end is None else unit.range.end)
            if not unit.only or row.id in unit.only[1]
        ]
        assert fetched == [row for row in listed if row.wanted]
