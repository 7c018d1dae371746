"""Every release opens the home folder of each earlier format. scripts/write_stored_home.py writes today's."""

import json
import tarfile
from datetime import datetime
from pathlib import Path

import pytest

import monitor
from monitor.api.datasets import get_dataset
from monitor.api.evaluation import get_evaluation
from monitor.registry.database import Registry
from monitor.registry.schema import REVISION, metadata
from tests.helpers import append, row, rows, value
from tests.privacy.helpers import deliver, span

pytestmark = pytest.mark.integration

ARCHIVES = Path(__file__).parent / "stored_homes"
VIEWS = ("verdicts", "assessments", "feedback", "set_aside_rows", "judge_spend", "alert_events")


def contents():
    """What users can read, by name and then by column."""
    found = {view: monitor.query(f"from {view} order by all") for view in VIEWS}
    found["evaluated_traces"] = monitor.query("select * exclude (status_reason) from evaluated_traces order by all")
    found["dataset"] = get_dataset("answers")
    found = {name: frame.to_dict(as_series=False) for name, frame in found.items()}
    found |= {"evaluation": get_evaluation("first").scores, "config": monitor.get_monitor("bot").monitoring_config}
    return json.loads(json.dumps(found, default=str), parse_float=lambda text: round(float(text), 12))


def test_todays_format_has_an_archive():
    assert (ARCHIVES / f"{REVISION}.tar.xz").exists()


@pytest.mark.parametrize("archive", sorted(ARCHIVES.glob("*.tar.xz")), ids=lambda path: path.name)
def test_it_opens_whole_and_goes_on(archive, tmp_path, home, model_server, travel, monkeypatch):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    travel(to=datetime.fromisoformat(expected["now"]))
    monkeypatch.setenv("STORED", str(tmp_path))

    with Registry().read() as db:
        for table in metadata.tables.values():
            db.execute(table.select()).all()
    found = contents()
    for name, columns in expected["contents"].items():
        assert {column: found[name][column] for column in columns} == columns, name

    append(tmp_path / "app.jsonl", [row(6), row(8)])
    deliver(home, span("b" * 32, input_value="Why?", output_value="Because."))
    report = monitor.refresh_monitor("bot")
    assert (report.ingested, report.set_aside, report.waiting) == (8, 0, 0)
    assert [problem for problem in report.problems if "STORED_HOOK" not in problem] == []
    assert not any("Answer 1." in call.prompt for call in model_server.calls)
    assert rows("select request_id from evaluated_traces_bot where request_id in ('r6', 'r8')") == [("r8",)]
    assert value("select json_array_length(trace) from evaluated_traces where request = 'Why?'") == 2

    monitor.create_monitor("old", {"metrics": ["safety"], "judge": {"batch": False}})
    assert monitor.refresh_monitor("old").waiting == 0
