"""Logs to monitor, short ways to read the results, and the manual's examples."""

import json
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

from monitor import create_monitor, query
from monitor.common import clock

NAME = "bot"


def row(number, *, age=timedelta(minutes=5), **cells):
    """A request whose text is its own, since equal traces are judged once."""
    return {
        "request_id": f"r{number}",
        "timestamp": (clock.now() - age).isoformat(),
        "request": f"Question {number}?",
        "response": f"Answer {number}.",
        "retrieved_context": [f"Fact {number}."],
        "status_code": 200,
        "execution_time_ms": 100,
    } | cells


def append(path, rows):
    with path.open("a", encoding="utf-8") as log:
        log.writelines(json.dumps(each) + "\n" for each in rows)
    return path


def watch(log, name=NAME, **config):
    """A monitor that judges the safety of every request, unless told otherwise."""
    return create_monitor(name, {"source": log and str(log), "sample": 1, "metrics": ["safety"]} | config)


def rows(sql, *parameters):
    return query(sql, parameters or None).rows()


def value(sql, *parameters):
    return query(sql, parameters or None).item()


def statuses():
    return dict(rows("select evaluation_status, count(*) from evaluated_traces group by 1"))


def command(*arguments, **options):
    """Run `monitor` in a process of its own."""
    words = [sys.executable, "-m", "monitor", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=120, check=False, **options)


def page_text(page):
    """A page of the manual, by its path from the repository's root."""
    return (Path(__file__).parents[1] / page).read_text(encoding="utf-8")


def code_blocks(page, language):
    """The fenced examples in this language on a page of the manual."""
    return re.findall(rf"```{language}\n(.*?)```", page_text(page), re.DOTALL)
