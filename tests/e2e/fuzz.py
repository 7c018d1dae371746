"""Damaged copies of the sample logs, through a monitor and the OTLP receiver, in a process with capped memory.

python -m tests.e2e.fuzz FOLDER ROUNDS
"""

import gzip
import random
import re
import resource
import sys
from pathlib import Path

from fastapi import FastAPI
from fastapi.testclient import TestClient

from monitor import list_monitors, refresh_monitor
from monitor.registry.database import Registry
from monitor.web.otlp import otlp_routes
from tests.helpers import NAME, append, row, value, watch

MEMORY_BYTES = 3 * 2**30
SAMPLES = Path(__file__).parents[1] / "samples"
CSV = b'request_id,timestamp,request,response,retrieved_context\r\na,2026-12-01T10:00:00Z,"Hi, you",Hello,"[""x""]"\r\n'
ODD_VALUES = [
    *(b"null", b"true", b"[]", b"{}", b'""', b"-1", b"1e999", b"9" * 5000, b"NaN", b'"\\ud800"', b'"\\u0000"'),
    *(
        b"[" * 200_000,
        b"[" * 900 + b"]" * 900,
        b'{"a":' * 5000,
        b'"' + b"[" * 200_000 + b'"',
        b'"' + b"a " * 10**6 + b'"',
    ),
]
_VALUE = re.compile(rb'(?<=:) ?(?:"(?:[^"\\]|\\.)*+"|-?\d+|null)')


def damaged(content, chance):
    for _ in range(chance.choice([1, 1, 3, 20])):
        start, values = chance.randrange(len(content) or 1), list(_VALUE.finditer(content[:200_000]))
        end, new = start + chance.choice([0, 1, 4, 500]), chance.randbytes(chance.choice([0, 1, 4]))
        match chance.randrange(8):
            case 0:
                end = len(content)
            case 1:
                new = content[start:end] * chance.choice([2, 2000])
            case 2:
                new = b"\xff\xff\xff\x7f"  # a huge length, in a binary format
            case 3 | 4 | 5 | 6 if values:
                start, end = chance.choice(values).span()
                new = chance.choice([*ODD_VALUES, *(chance.choice(values)[0] for _ in ODD_VALUES)])
        content = content[:start] + new + content[end:]
    return content


def main(folder, rounds):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    files = [path for path in sorted(SAMPLES.glob("*.*")) if "expected" not in path.name and path.suffix != ".md"]
    samples = [(path.name, path.read_bytes()) for path in files] + [("export.csv", CSV * 20)]
    app = FastAPI()
    app.include_router(otlp_routes(Registry()))
    folder.mkdir()
    watch(folder, metrics=[], lookback_days=36500)
    with TestClient(app) as client:
        for number in range(rounds):
            chance = random.Random(number)
            for name, content in samples:
                content, packed = damaged(content, chance), chance.random() < 0.2
                if packed:
                    content = gzip.compress(content)
                    content = damaged(content, chance) if chance.random() < 0.5 else content
                (folder / f"{number}-{name}{'.gz' * packed}").write_bytes(content)
                if name.startswith("otlp"):
                    _post(client, name, content, packed)
            append(folder / "good.jsonl", [row(number)])
            for monitor in list_monitors():
                problems = refresh_monitor(monitor.endpoint_name).problems
                assert not [each for each in problems if each.startswith("The run failed")], (number, problems)
            assert value("select count(*) from evaluated_traces_bot where request_id = ?", f"r{number}") == 1, number
            for path in folder.glob(f"{number}-*"):
                path.unlink()
    refresh_monitor(NAME)  # it tells of the files that were deleted half read
    append(folder / "good.jsonl", map(row, range(rounds, rounds + 500)))
    assert refresh_monitor(NAME).ok


def _post(client, name, content, packed):
    kind = "application/x-protobuf" if name.endswith(".pb") else "application/json"
    headers = {"content-type": kind, "content-encoding": "gzip" if packed else "identity"}
    for signal in ("traces", "logs"):
        assert client.post(f"/v1/{signal}", content=content, headers=headers).status_code in (200, 400, 413), name


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
