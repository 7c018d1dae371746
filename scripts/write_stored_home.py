"""Write the home folder, in today's format, that every later release must open: python -m scripts.write_stored_home

Run it when a release adds a migration or changes the tables. The archives of released formats are never written again.
"""

import json
import os
import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from deltalake import DeltaTable

import monitor
from monitor.api.backup import back_up
from monitor.api.datasets import add_to_dataset
from monitor.common import clock
from monitor.common.inbox import Inbox
from monitor.registry.schema import REVISION
from tests.e2e.test_stored_homes import ARCHIVES, contents
from tests.helpers import append, row
from tests.model_server import KEY, ModelServer
from tests.privacy.helpers import deliver, files_holding, span

ROOT = Path(__file__).resolve().parents[1]
CONFIG = {
    "source": "${STORED}/app.jsonl",
    "sample": 1,
    "metrics": ["groundedness", "chunk_relevance", "guideline_adherence"],
    "global_guidelines": {"english": ["Reply in English"]},
    "alerts": [
        {"name": "busy", "sql": "select count(*) from evaluated_traces", "op": ">", "threshold": 0},
        {"name": "ungrounded", "metric": "groundedness", "max_fail_rate": 0.1},
    ],
    "notify": [{"webhook": "${STORED_HOOK}"}],  # unset, so that a notice stays in the outbox
    "publish": "sqlite:///${STORED}/published.db",
    "judge": {"batch": False},
    "retention_days": 3650,
    "redact": ["email", {"name": "order", "pattern": r"ORD-\d+"}],
}


def live_a_little(folder: Path, home: Path) -> None:
    log, turns = folder / "app.jsonl", [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    append(log, [row(1, age=timedelta(days=2)), row(2, request={"messages": turns}, session_id="chat")])
    append(log, [row(3, response=None), row(4, status_code=500), row(5, timestamp="never"), row(6)])
    monitor.create_monitor("bot", CONFIG, experiment_id="shop")
    monitor.refresh_monitor("bot")
    append(log, [row(3), row(7, request="Refund ORD-1 to jane@example.com")])
    deliver(home, span("a" * 32, input_value="Traced?", output_value="Yes."), span("b" * 32, 2, 1, input_value="Why?"))
    monitor.update_monitor("bot", {"metrics": [*CONFIG["metrics"], "safety"]})
    monitor.backfill_monitor("bot", since="7d", metrics=["safety"])
    monitor.add_feedback("bot", "r1", "groundedness", "no", "It made that up.")
    monitor.forget("bot", "r6")
    add_to_dataset("answers", sql="select * from evaluated_traces where request_id in ('r1', 'r2')")
    monitor.evaluate("answers", metrics=["safety"], alias="first")
    monitor.create_monitor(
        "old", {"source": CONFIG["source"], "metrics": ["safety"], "sample": 1, "judge": {"batch": True}}
    )
    monitor.refresh_monitor("old")
    monitor.delete_monitor("old")
    Inbox(home, "bot").put((ROOT / "tests/samples/otlp_genai_openai_v2.pb").read_bytes(), "pb")
    deliver(home, span("c" * 32, input_value="Unread?", output_value="So far."))
    for table in home.glob("tables/bot_*/*"):
        DeltaTable(table).create_checkpoint()


def without_this_machine(folder: Path, scratch: str) -> None:
    for commit in folder.glob("home/tables/*/*/_delta_log/*.json"):  # the first one notes where it was made
        commit.write_text(commit.read_text().replace(scratch, ""))
    with closing(sqlite3.connect(folder / "home/registry.db")) as db:
        db.execute("VACUUM")
    if leaks := files_holding(folder, scratch, str(ROOT)):
        raise SystemExit(f"A path of this machine is in {leaks[0].relative_to(folder)}.")


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    for name in [name for name in os.environ if name.startswith(("MONITOR_", "ANTHROPIC_", "STORED"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch, closing(ModelServer()) as judge:
        folder, home = Path(scratch, "stored"), Path(scratch, "home")
        folder.mkdir()
        judge.no_marker = "Answer 2."
        os.environ.update(
            MONITOR_HOME=str(home), STORED=str(folder), ANTHROPIC_BASE_URL=judge.url, ANTHROPIC_API_KEY=KEY
        )
        live_a_little(folder, home)
        (folder / "expected.json").write_text(json.dumps({"now": clock.now().isoformat(), "contents": contents()}))
        back_up(folder / "home")
        without_this_machine(folder, scratch)
        ARCHIVES.mkdir(exist_ok=True)
        with tarfile.open(Path(scratch, "archive"), "w:xz") as archive:
            archive.add(folder, ".", filter=anonymous)
        print(f"Wrote {shutil.copyfile(Path(scratch, 'archive'), ARCHIVES / f'{REVISION}.tar.xz')}.")


if __name__ == "__main__":
    main()
