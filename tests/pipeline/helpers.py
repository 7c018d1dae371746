import sqlite3
from contextlib import closing

from deltalake import DeltaTable

from monitor import refresh_monitor
from tests.helpers import NAME


def table_folder(home, table="requests"):
    (folder,) = home.glob(f"tables/*/{table}")
    return folder


def live_files(home, table="requests"):
    return DeltaTable(table_folder(home, table)).file_uris()


def in_registry(home, sql):
    with closing(sqlite3.connect(home / "registry.db")) as db:
        return [found for (found,) in db.execute(sql)]


def keep_running(travel, days, run=lambda: refresh_monitor(NAME)):
    """Let the days pass in steps that are too short to count as jumps of the clock."""
    for _ in range(round(days * 24 / 11.9)):
        travel(hours=11.9)
        run()
