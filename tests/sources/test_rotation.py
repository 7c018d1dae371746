"""Files that are renamed, truncated, compressed and rewritten under the monitor."""

import bz2
import gzip
import itertools
import lzma
import random
import shutil

import pytest

from monitor.sources.files import reader
from monitor.sources.files.folders import zstd
from tests.helpers import append, row
from tests.sources.helpers import (
    add_bytes,
    encoded,
    follow,
    ids,
    refresh,
    save,
    set_aside,
    settle,
    slow_but,
    stored,
    without,
)


def rename(log, target):
    log.rename(target)


def copy_and_truncate(log, target):
    shutil.copy(log, target)
    log.write_bytes(b"")


def compress(log, target):
    target.with_name(f"{target.name}.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()


ROTATIONS = [rename, copy_and_truncate, compress]


@pytest.mark.parametrize("suffix", [".1", ".old"], ids=["in the pattern", "out of it"])
@pytest.mark.parametrize("rotate", slow_but([rename], ROTATIONS))
def test_rotation_loses_no_row_and_reads_none_again(log, rotate, suffix):
    follow(append(log, [row(1), row(2)]))
    append(log, [row(3)])
    rotate(log, log.with_name(log.name + suffix))
    append(log, [row(4), row(5), row(6), row(7)])
    report = refresh()
    assert (report.ingested, report.duplicates, report.problems) == (5, 0, [])
    assert stored() == ids(*range(1, 8))


@pytest.mark.slow
def test_a_writer_that_keeps_the_renamed_file_open_is_followed(log):
    follow(append(log, [row(1)]))
    old = log.rename(log.with_name("app.old"))
    append(log, [row(2)])
    refresh()
    append(old, [row(3)])
    assert refresh().ingested == 1


@pytest.mark.slow
def test_a_log_truncated_under_its_writer_starts_with_nuls(log):
    follow(append(log, [row(1)]))
    log.write_bytes(b"\0" * log.stat().st_size)
    append(log, [row(2)])
    assert refresh().set_aside == 0
    assert stored() == ids(1, 2)


@pytest.mark.parametrize("name", slow_but(["a.jsonl"], ["a.jsonl", "a.csv", "a.json", "a.parquet"]))
def test_a_rewritten_file_adds_only_its_new_rows(log, name):
    content = [row(n) for n in range(10, 40)]
    file = save(log.with_name(name), content)
    follow(file)
    content[15] = row(99)  # the same size, and far from both ends
    save(file, content)
    assert refresh().ingested == 1
    save(file, [row(50), *content[20:]])
    assert refresh().ingested == 1
    assert len(stored()) == 32


@pytest.mark.slow
def test_a_source_that_vanishes_for_a_while_is_not_read_again(log):
    follow(append(log, [row(1)]))
    away = log.parent.rename(log.parent.with_name("away"))
    assert not refresh().ok
    away.rename(log.parent)
    report = refresh()
    assert (report.ok, report.duplicates) == (True, 0)


PACKERS = {".gz": gzip.compress, ".xz": lzma.compress, ".bz2": bz2.compress, ".zst": zstd.compress}


def move(log, name):
    (target := log.parent / name).parent.mkdir(exist_ok=True, parents=True)
    if pack := PACKERS.get(target.suffix):
        target.write_bytes(pack(log.read_bytes()))
        log.unlink()
    else:
        log.rename(target)


def growing(log, source=None):
    """Follow a log, and see it grow."""
    append(log, [row(1)])
    follow(source or log)
    append(log, [row(2)])
    assert refresh().ingested == 1


SCHEMES = [
    "app.jsonl.{}.xz",
    "app.jsonl.{}.bz2",
    "app.jsonl-2027010{}.zst",
    "app-2027-01-0{}.jsonl",
    "app.2027-01-0{}_10-00-00.jsonl.gz",
    "app.{}.jsonl",
    "old/app.jsonl.{}",
    "kept/2027/01/0{}/app.jsonl.xz",
]
NEIGHBOURS = ["app-errors.jsonl", "app-7.jsonl", "app2-2027-01-01.jsonl", "web-2027-01-01.jsonl", "test/app.jsonl.1"]


@pytest.mark.parametrize("scheme", slow_but([SCHEMES[0], SCHEMES[3], SCHEMES[7]], SCHEMES))
def test_generations_that_no_run_saw_are_read_and_no_neighbour_is(log, scheme):
    settle(append(log.with_name("app-2026-01-01.jsonl"), [row("from before")]))
    follow(append(log, [row(0)]))
    for name in NEIGHBOURS:
        (log.parent / name).parent.mkdir(exist_ok=True)
        append(log.parent / name, [row(name)])
    for number in (1, 2, 3):
        move(append(log, [row(number)]), scheme.format(number))
    append(log, [row(4)])
    report = refresh()
    assert (report.problems, report.duplicates, stored()) == ([], 0, ids(*range(5)))
    assert (refresh().duplicates, len(stored())) == (0, 5)


@pytest.mark.parametrize("between", ["empty", "absent"])
def test_a_generation_is_read_though_the_last_run_found_no_line_to_know_it_by(log, between):
    follow(append(log, [row(1)]))
    move(log, "app-2027-01-01.jsonl")
    if between == "empty":
        log.touch()
    assert refresh().ok
    move(append(log, [row(2)]), "app-2027-01-02.jsonl")
    append(log, [row(3)])
    assert (refresh().problems, stored()) == ([], ids(1, 2, 3))


@pytest.mark.parametrize("idle", [False, True])
def test_a_log_that_is_rotated_out_of_sight_is_a_problem_once(log, idle):
    growing(log)
    if idle:
        refresh()
    move(append(log, [row(3)]), "../elsewhere/app.jsonl.1")
    append(log, [row(4)])
    assert "Lines after line 2 may be missing" in refresh().problems[0]
    assert refresh().ok
    move(log.parent.parent / "elsewhere/app.jsonl.1", log.with_name("app.jsonl.1"))
    assert (refresh().ok, stored()) == (True, ids(1, 2, 3, 4))


def test_a_rotation_into_an_unknown_compression_is_a_problem(log):
    follow(append(log, [row(1)]))
    log.with_name("app.jsonl.1.lz4").write_bytes(b"\x04\x22\x4d\x18")
    save(log, [row(3)])
    assert "may be missing" in refresh().problems[0]


def test_a_file_that_is_named_as_a_log_need_not_be_seen_to_grow(log):
    follow(file := append(log.with_name("app.log"), [row(1)]))
    save(file, [row(3)])
    assert "may be missing" in refresh().problems[0]


def test_rewrites_and_exports_are_no_loss(log):
    content = [row(n) for n in range(40)]
    follow(save(log, content[:3]))
    for rewritten in (content[2:8], [cells | {"team": "a"} for cells in content[2:12]]):
        append(log, [content[len(stored())]])
        refresh()
        save(log, rewritten)
        assert refresh().problems == []
    for start in (20, 30):
        save(log, content[start : start + 10])
        assert refresh().problems == []


@pytest.mark.slow
@pytest.mark.parametrize("whole_folder", [False, True])
@pytest.mark.parametrize("scheme", ["app.jsonl.1", "app.old.log", "app-202701{:02}.jsonl", "old/app.jsonl-{}.bz2"])
def test_days_of_rotating_and_deleting_are_quiet(log, scheme, whole_folder):
    numbers = itertools.count()
    append(log, [row(next(numbers))])
    follow(log.parent if whole_folder else log)
    for day in range(1, 7):
        for step in ("write", "rest", "write")[: 1 + day % 3]:
            append(log, [row(next(numbers))] if step == "write" else [])
            assert refresh().problems == []
        move(append(log, [row(next(numbers))]), scheme.format(day))
        if "{" in scheme:
            (log.parent / scheme.format(day - 2)).unlink(missing_ok=True)
        log.touch()
    assert (refresh().problems, stored()) == ([], ids(*range(next(numbers))))


def test_deleting_a_file_of_a_folder_is_a_loss_only_while_it_grows(log):
    old = append(log.with_name("old.jsonl"), [row(8)])
    growing(log, log.parent)
    append(old, [row(9)])
    append(log.with_name("next.jsonl"), [row(3)])
    refresh()
    log.unlink()
    assert refresh().ok
    append(old, [row(10)])
    refresh()
    old.unlink()
    assert "old.jsonl was rotated, emptied or deleted" in refresh().problems[0]


@pytest.mark.parametrize("nuls", [False, True])
def test_a_truncated_csv_log_goes_on_under_its_header(log, nuls):
    file = save(log.with_name("app.csv"), [row(1)])
    follow(file)
    add_bytes(file, encoded("a.csv", [row(2)], header=False))
    copy_and_truncate(file, copy := log.with_name("app.csv.1"))
    refresh()
    add_bytes(file, b"\0" * nuls * copy.stat().st_size)
    copy.unlink()
    add_bytes(file, encoded("a.csv", [row(3, request="question", response="answer"), row(4)], header=False))
    report = refresh()
    assert (report.problems, report.set_aside, stored()) == ([], 0, ids(1, 2, 3, 4))
    save(file, [{"answer": "A", "question": "Q"} | without(row(5), "request", "response")])
    refresh()
    assert ("r5", "Q", "A") in stored("request_id, request, response")


def test_a_first_run_takes_the_header_from_the_rotated_file(log):
    save(log.with_name("app.csv"), [row(1)]).rename(log.with_name("app.csv.1"))
    log.with_name("app.csv").write_bytes(encoded("a.csv", [row(2)], header=False))
    assert (follow(log.with_name("app.csv")).problems, stored()) == ([], ids(1, 2))


def test_a_row_that_a_rotation_cut_in_two_is_not_stored_short(log, monkeypatch):
    file = save(log.with_name("app.csv"), [row(1)])
    follow(file)
    lines = encoded("a.csv", [row(2), row(3, execution_time_ms=1234), row(4)], header=False)
    add_bytes(file, lines[: (cut := lines.index(b",1234\r") + 3)])
    refresh()
    copy_and_truncate(file, log.with_name("app.csv.1"))
    add_bytes(file, lines[cut:])
    refresh()
    monkeypatch.setattr(reader, "SETTLED_SECONDS", 0)
    refresh()
    assert stored() == ids(1, 2, 4)
    assert "rotated in the middle of this row" in set_aside()[-1][1]


class Logger:
    """Writes through a buffer that is flushed at any byte, and rotates as logrotate does."""

    def __init__(self, log, chance, with_ids):
        self.log, self.chance, self.with_ids = log, chance, with_ids
        self.requests, self.buffer, self.numbers = [], b"", itertools.count()
        self.has_header = False

    def write(self):
        for _ in range(self.chance.randint(1, 4)):
            request = row(next(self.numbers))
            repeats = 1 if self.with_ids else self.chance.choice([1, 1, 2, 3])
            for cells in [request if self.with_ids else without(request, "request_id")] * repeats:
                first = not self.has_header and not (self.buffer or (self.log.exists() and self.log.stat().st_size))
                self.buffer += encoded(self.log.name, [cells], header=first)
                self.has_header = True
                self.requests.append(cells["request"])
        self.flush(self.chance.randint(0, len(self.buffer)))

    def flush(self, count=None):
        count = len(self.buffer) if count is None else count
        add_bytes(self.log, self.buffer[:count])
        self.buffer = self.buffer[count:]

    def rotate(self):
        self.flush()
        for old in sorted(self.log.parent.glob(f"{self.log.name}.*"), key=lambda f: -int(f.name.split(".")[2])):
            number = int(old.name.split(".")[2])
            target = self.log.with_name(f"{self.log.name}.{number + 1}")
            if old.suffix == ".gz":
                old.rename(f"{target}.gz")
            else:
                self.chance.choice([rename, compress])(old, target)
        rotation = self.chance.choice(ROTATIONS)
        rotation(self.log, self.log.with_name(f"{self.log.name}.1"))
        self.has_header &= rotation is copy_and_truncate  # of which the writer knows nothing
        self.log.touch()


@pytest.mark.parametrize("seed", slow_but([1], range(32)))
def test_each_request_is_stored_once_whatever_happens_to_the_log(log, seed, small_slices, crash):
    chance = random.Random(seed)
    logger = Logger(log.with_suffix(".csv" if seed % 2 else ".jsonl"), chance, with_ids=seed % 4 < 2)
    logger.write()
    follow(logger.log)
    for _ in range(24):
        step = chance.choices([logger.write, logger.rotate, refresh, None], [5, 2, 2, 1])[0]
        if step:
            step()
        else:
            crash(after=chance.randint(1, 2))
    crash(after=0)
    logger.flush()
    assert refresh().ok
    assert stored("request") == sorted(logger.requests)


def test_a_named_file_that_is_replaced_whole_is_a_problem_until_that_shows_itself_a_habit(log):
    follow(save(log, [row(1)]))
    outcomes = []
    for number in (20, 300, 4000):
        save(log, [row(number)])
        outcomes.append(["may be missing" in problem for problem in refresh().problems])
    assert outcomes == [[True], [], []]


def test_half_a_status_waits_however_long_its_writer_is_silent(log):
    file = log.with_name("app.csv")
    file.write_text("question,answer,status\nQ1,A,200\nQ2,A,5")
    settle(file)
    assert follow(file).ingested == 1
    add_bytes(file, b"03\n")
    refresh()
    assert stored("status_code") == [200, 503]
