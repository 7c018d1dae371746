import sqlite3
from contextlib import closing

from deltalake import DeltaTable


def table_folder(home, table="requests"):
    (folder,) = home.glob(f"tables/*/{table}")
    return folder


def live_files(home, table="requests"):
    return DeltaTable(table_folder(home, table)).file_uris()


def in_registry(home, sql):
    with closing(sqlite3.connect(home / "registry.db")) as db:
        return [found for (found,) in db.execute(sql)]
