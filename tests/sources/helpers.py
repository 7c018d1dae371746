"""Monitors that only ingest, and logs in each format."""

import csv
import gzip
import io
import json
import os
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monitor import create_monitor, refresh_monitor
from tests.helpers import NAME, rows


def slow_but(quick, cases):
    """Parameters of which only some are in the quick run."""
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]


def follow(source, **config):
    """Create a monitor with no metrics, and run it once."""
    create_monitor(NAME, {"source": source, "metrics": []} | config)
    return refresh()


def refresh():
    return refresh_monitor(NAME)


def stored(columns="request_id"):
    found = rows(f"select {columns} from evaluated_traces order by all")
    return [cells if len(cells) > 1 else cells[0] for cells in found]


def ids(*numbers):
    return sorted(f"r{number}" for number in numbers)


def set_aside(columns="line, reason"):
    return rows(f"select {columns} from set_aside_rows order by file, line, reason")


def without(row, *names):
    return {name: cell for name, cell in row.items() if name not in names}


def flat(row):
    return {name: json.dumps(cell) if isinstance(cell, list | dict) else cell for name, cell in row.items()}


def encoded(name, content, header=True):
    if name.endswith(".gz"):
        return gzip.compress(encoded(name.removesuffix(".gz"), content))
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(content), sink := io.BytesIO())
        return sink.getvalue()
    if name.endswith(".csv"):
        writer = csv.DictWriter(text := io.StringIO(), content[0])
        if header:
            writer.writeheader()
        writer.writerows(map(flat, content))
        return text.getvalue().encode()
    if name.endswith(".json"):
        return json.dumps(content, indent=1).encode()
    return "".join(json.dumps(each) + "\n" for each in content).encode()


def save(path, content):
    path.write_bytes(encoded(path.name, content))
    return path


def add_bytes(path, data):
    with path.open("ab") as file:
        file.write(data)


def settle(path):
    """As if nothing had written to the file for an hour."""
    os.utime(path, (time.time() - 3600,) * 2)
