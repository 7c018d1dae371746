"""Delta tables, on disk and on S3, and files on S3."""

import json
import random
import shutil
import struct
import zlib
from datetime import timedelta
from urllib.parse import unquote

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from monitor import MonitorError, preview
from monitor.common import clock, s3
from tests.helpers import row
from tests.sources.helpers import encoded, follow, ids, refresh, stored, without

pytestmark = pytest.mark.integration


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my table"


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def table(request, folder):
    return str(folder) if request.param == "disk" else f"{request.getfixturevalue('s3_bucket')}/logs"


def write(table, rows, **options):
    rows = pa.Table.from_pylist(rows)
    write_deltalake(table, rows, mode="append", storage_options=s3.delta_options(table), **options)


def opened(table):
    return DeltaTable(table, storage_options=s3.delta_options(table))


def commit(folder, *actions):
    version = opened(folder).version() + 1
    (folder / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def logged(folder, kind, version=0):
    lines = (folder / "_delta_log" / f"{version:020}.json").read_text().splitlines()
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def delete_by_vector(folder, add, *positions):
    """As the protocol lays a vector out: a file of checksummed 64-bit roaring bitmaps."""
    bitmap = struct.pack(f"<IIHHI{len(positions)}H", 12346, 1, 0, len(positions) - 1, 16, *positions)
    content = struct.pack("<IQI", 1681511377, 1, 0) + bitmap
    file = folder / f"deletion_vector_{len(positions)}.bin"
    file.write_bytes(b"\1" + struct.pack(">I", len(content)) + content + struct.pack(">I", zlib.crc32(content)))
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1, "sizeInBytes": len(content)}
    marked = add | {"deletionVector": vector | {"cardinality": len(positions)}}
    removal = {key: add[key] for key in ("path", "deletionVector") if key in add} | {"dataChange": True}
    commit(folder, {"remove": removal}, {"add": marked})
    return marked


def counts(report):
    assert report.problems == []
    return report.ingested, report.replaced, report.duplicates


def test_only_new_files_are_read_and_compaction_adds_none(table):
    write(table, [row(1, app_version="a b/é:%41"), row(2, app_version="2", response=None)], partition_by="app_version")
    write(table, [row(3, app_version="a b/é:%41")])
    assert counts(follow(table)) == (3, 0, 0)
    opened(table).optimize.compact()
    write(table, [row(4, app_version="2", age=timedelta(days=9))])
    opened(table).update(new_values={"response": "Late"}, predicate="request_id = 'r2'")
    assert counts(refresh()) == (1, 1, 0)
    write(table, [row(5, app_version="2")])
    opened(table).optimize.compact()  # of a file that was not read yet
    assert refresh().ingested == 1
    assert counts(refresh()) == (0, 0, 0)
    assert stored("request_id, app_version, response")[:2] == [("r1", "a b/é:%41", "Answer 1."), ("r2", "2", "Late")]


def test_rows_under_a_deletion_vector_are_not_read(folder):
    rows = [row(n, app_version="a b%") for n in range(6)]
    write(folder, rows, partition_by="app_version", configuration={"delta.enableDeletionVectors": "true"})
    add = logged(folder, "add")[0]
    marked = delete_by_vector(folder, add, 1, 3)
    assert counts(follow(folder)) == (4, 0, 0)
    assert stored() == ids(0, 2, 4, 5) == sorted(pa.table(opened(folder).scan())["request_id"].to_pylist())
    marked = delete_by_vector(folder, marked, 1, 3, 4)
    assert counts(refresh()) == (0, 0, 0)
    delete_by_vector(folder, marked, 1)  # a restore
    assert refresh().ingested == 1


def test_mapped_columns_are_read_by_their_present_names(folder):
    cells = {"retrieved_context": [{"inhalt": "Fact", "content": "Dropped"}], "frage": "Q"}
    write(folder, [without(row(1, **cells), "request")], configuration={"delta.columnMapping.mode": "name"})
    metadata = logged(folder, "metaData")[0]
    schema = json.loads(metadata["schemaString"].replace('"frage"', '"question"'))
    members = next(f for f in schema["fields"] if f["name"] == "retrieved_context")["type"]["elementType"]["fields"]
    members[:] = [member | {"name": "content"} for member in members if member["name"] == "inhalt"]
    commit(folder, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    assert counts(follow(folder)) == (1, 0, 0)
    assert stored("request, retrieved_context[1].content") == [("Q", "Fact")]


@pytest.mark.slow
def test_files_from_before_the_look_back_are_not_opened(folder):
    write(folder, [row(n, timestamp=clock.now() - timedelta(days=50)) for n in (1, 2)])
    (folder / unquote(logged(folder, "add")[0]["path"])).write_text("would be a problem")
    write(folder, [row(3, timestamp=clock.now())])
    report = follow(folder)
    assert (counts(report), report.too_old) == ((1, 0, 0), 2)


@pytest.mark.slow
def test_a_lost_log_a_new_table_and_an_unreadable_file_lose_no_row(folder):
    write(folder, [row(1)])
    follow(folder)
    write(folder, [row(2)])
    write(folder, [row(3)])
    opened(folder).create_checkpoint()
    file = folder / logged(folder, "add", 1)[0]["path"]
    for version in (0, 1):
        (folder / "_delta_log" / f"{version:020}.json").unlink()
    file.rename(folder / "away")
    assert file.name in refresh().problems[0]
    (folder / "away").rename(file)
    assert counts(refresh()) == (1, 0, 0)
    shutil.rmtree(folder)
    for number in (4, 5, 6):
        write(folder, [row(number)])
    refresh()
    assert stored() == ids(*range(1, 7))


@pytest.mark.slow
def test_repeats_with_no_id_and_no_time_are_counted_through_the_table(folder):
    write(folder, [{"question": "Q", "answer": "A"}])
    follow(folder)
    write(folder, [{"question": "Q", "answer": "A"}])
    assert refresh().ingested == 1
    opened(folder).optimize.compact()
    assert refresh().ingested == 0


@pytest.mark.slow
def test_a_table_that_cannot_be_read_says_why(folder):
    write(folder, [{"frage": "Q"}])
    assert "among: frage" in follow(folder).problems[0]
    (folder / "_delta_log" / f"{1:020}.json").write_text("{oops")
    assert "not a readable Delta table" in refresh().problems[0]


def test_a_folder_of_logs_leaves_out_a_delta_table(table):
    write(f"{table}/published", [row(1)])
    put(f"{table}/app.jsonl", [row(2)])
    follow(table)
    assert stored() == ids(2)


def put(url, rows):
    files, key = s3.locate(url)
    with files.open_output_stream(key, compression=None) as stream:
        stream.write(encoded(url, rows))


def test_files_on_s3_by_folder_are_each_read_once(s3_bucket):
    names = ["a.jsonl", "day=1/b.csv", "day=1/c d.parquet", "e.json.gz", "_tmp/f.jsonl", "notes.txt"]
    first = [row(number) for number in range(len(names))]
    for name, each in zip(names, first, strict=True):
        put(f"{s3_bucket}/logs/{name}", [each])
    put(f"{s3_bucket}/logs2/other.jsonl", [row("other")])
    assert counts(follow(f"{s3_bucket}/logs")) == (4, 0, 0)
    put(f"{s3_bucket}/logs/a.jsonl", [first[0], row(7)])
    assert counts(refresh()) == (1, 0, 0)
    assert counts(refresh()) == (0, 0, 0)


@pytest.mark.parametrize(
    ("pattern", "wanted"), [("*.jsonl", [0]), ("**/*.jsonl", [0, 1, 2]), ("x*", [1, 2]), ("x/b.jsonl", [1])]
)
def test_a_glob_means_the_same_on_s3(s3_bucket, pattern, wanted):
    for number, name in enumerate(["a.jsonl", "x/b.jsonl", "x/y/c.jsonl"]):
        put(f"{s3_bucket}/{name}", [row(number)])
    follow(f"{s3_bucket}/{pattern}")
    assert stored() == ids(*wanted)


def test_a_missing_bucket_is_a_problem(s3_bucket):
    assert f"{s3_bucket}-not/logs" in follow(f"{s3_bucket}-not/logs").problems[0]


def test_equal_rows_without_ids_in_several_files_stay_apart_and_are_not_doubled_by_a_rewrite(folder):
    same = without(row(1, timestamp=clock.now(), score=0), "request_id")
    write(folder, [same])
    write(folder, [same, same])
    assert counts(follow(folder)) == (3, 0, 0)
    write(folder, [same | {"score": 1}])
    assert counts(refresh()) == (1, 0, 0)
    opened(folder).update(new_values={"score": 2}, predicate="score = 1")
    assert counts(refresh()) == (0, 0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("time", [lambda moment: moment, str, lambda moment: moment.timestamp()])
def test_rows_without_ids_equal_the_table_through_merges_compaction_and_vacuum(folder, time, small_slices, crash):
    chance, now, written = random.Random(7), clock.now(), []

    def some(count):
        moments = [now - timedelta(hours=chance.randrange(3)) for _ in range(count)]
        rows = [{"n": len(written) + n, "ts": time(at), "question": "Q", "answer": "A"} for n, at in enumerate(moments)]
        written.extend(rows)
        return rows

    write(folder, some(3))
    follow(folder)
    for step in range(8):
        write(folder, some(chance.randrange(1, 7)))
        if step % 2:
            changes = pa.Table.from_pylist([chance.choice(written), *some(1)])
            merge = opened(folder).merge(changes, "s.n = t.n", source_alias="s", target_alias="t")
            merge.when_matched_update_all().when_not_matched_insert_all().execute()
        if step % 3 == 1:
            opened(folder).optimize.compact()
            opened(folder).vacuum(0, dry_run=False, enforce_retention_duration=False)
        if step % 4 == 2:
            crash()
            assert not refresh().ok
        assert refresh().ok
        assert len(stored()) == len(written)


@pytest.mark.slow
def test_counting_repeats_opens_only_files_of_the_same_times(folder):
    early, late = (without(row(1, timestamp=clock.now() - timedelta(hours=hours)), "request_id") for hours in (5, 1))
    write(folder, [early])
    write(folder, [late])
    follow(folder)
    (folder / logged(folder, "add")[0]["path"]).write_text("would be a problem")
    write(folder, [late])
    assert counts(refresh()) == (1, 0, 0)


def test_a_glob_leaves_out_delta_tables_and_hidden_folders(table):
    write(f"{table}/published", [row(1)])
    write(f"{table}/_temporary/table", [row(1)])
    put(f"{table}/_temporary/part.parquet", [row(2)])
    put(f"{table}/app.parquet", [row(3)])
    for pattern, wanted in {"**/*.parquet": "r3", "*": "r3", "**": "r3", "_temp*/*.parquet": "r2"}.items():
        found = preview(f"{table}/{pattern}")
        assert ([each["request_id"] for each in found.rows], found.set_aside) == ([wanted], 0)
    with pytest.raises(MonitorError, match="name the table's folder"):
        preview(f"{table}/published/*.parquet")
