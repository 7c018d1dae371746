"""Files that are renamed, truncated, compressed and rewritten under the monitor."""

import gzip
import itertools
import random
import shutil

import pytest

from tests.helpers import append, row
from tests.sources.helpers import add_bytes, encoded, follow, ids, refresh, save, slow_but, stored, without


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


class Logger:
    """Writes through a buffer that is flushed at any byte, and rotates as logrotate does."""

    def __init__(self, log, chance, with_ids):
        self.log, self.chance, self.with_ids = log, chance, with_ids
        self.requests, self.buffer, self.numbers = [], b"", itertools.count()

    def write(self):
        for _ in range(self.chance.randint(1, 4)):
            request = row(next(self.numbers))
            repeats = 1 if self.with_ids else self.chance.choice([1, 1, 2, 3])
            for cells in [request if self.with_ids else without(request, "request_id")] * repeats:
                first = not self.buffer and not (self.log.exists() and self.log.stat().st_size)
                self.buffer += encoded(self.log.name, [cells], header=first)
                self.requests.append(cells["request"])
        first_line = self.buffer.index(b"\n") + 1
        self.flush(self.chance.randint(0, len(self.buffer)) if self.log.suffix == ".jsonl" else self._cut(first_line))

    def _cut(self, first_line):
        # A new CSV file that ends within its last cell cannot be told from one that an editor saved.
        cut = self.chance.randint(first_line, len(self.buffer))
        return cut - 8 if b"\n" in self.buffer[cut : cut + 6] else cut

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
        self.chance.choice(ROTATIONS)(self.log, self.log.with_name(f"{self.log.name}.1"))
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
