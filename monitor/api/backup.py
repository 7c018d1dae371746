"""Backing up the home folder: a consistent copy, made while monitors go on running."""

import json
import shutil
import sqlite3
import uuid
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

from monitor.common.home import home_path, private_folder, shared_setting, sync_to_disk
from monitor.common.inbox import NAME_FILE, Inbox
from monitor.common.shared_storage import TABLES_URL
from monitor.config.monitoring import MonitorConfig
from monitor.errors import ConfigError, StorageError
from monitor.privacy.redact import Redactor, redactor_for
from monitor.registry.database import URL_VARIABLE
from monitor.sources.inbox import masked_content, masked_name


def back_up(folder: Path) -> None:
    """Copy the home folder to `folder`, which can then serve as a home. The copy appears whole, or not at all."""
    home, folder = home_path(), folder.absolute()
    if shared := next((name for name in (URL_VARIABLE, TABLES_URL) if shared_setting(home, name)), None):
        raise ConfigError(f"{shared} is set, so the home folder is not all; use the database's and the bucket's tools.")
    if not (home / "registry.db").exists():
        raise ConfigError(f"There is nothing to back up in {home}. Is MONITOR_HOME set as it should be?")
    if folder.exists():
        raise ConfigError(f"{folder} already exists; name a new folder.")
    unfinished = folder.with_name(f".{folder.name}-{uuid.uuid4().hex}")
    try:
        unfinished.mkdir(mode=0o700, parents=True)
        _copy_home(home, unfinished)
        unfinished.rename(folder)
        sync_to_disk(folder)
    except (OSError, sqlite3.Error) as error:
        raise StorageError(f"Cannot back up to {folder}: {error}.") from error
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _copy_home(home: Path, copy: Path) -> None:
    """Copy the parts in the reverse of the order in which a run writes them, so none refers to data not copied."""
    with (
        closing(sqlite3.connect(home / "registry.db")) as live,
        closing(sqlite3.connect(copy / "registry.db")) as saved,
    ):
        live.backup(saved)
        with saved:
            saved.execute("UPDATE leases SET holder = NULL")
            saved.execute("DELETE FROM schedulers")
        redactors = {
            Inbox(home, name).folder: redactor
            for name, config in saved.execute("SELECT endpoint_name, config FROM monitors")
            if (redactor := redactor_for(MonitorConfig.parse(json.loads(config)).redact))
        }
    # A run moves spans out of a file that it then deletes: to the table, or to a newer file of unfinished traces.
    while not _copy(home.glob("inbox/*/[!.]*"), home, copy, redactors):
        pass
    for table in [*home.glob("tables/*/assessments"), *home.glob("tables/*/requests")]:
        while not _copy(sorted(table.glob("_delta_log/0*")), home, copy):
            pass
        _copy(table.glob("date=*/*.parquet"), home, copy)  # files that the copied log names are not deleted so soon
    for path in copy.rglob("*"):
        sync_to_disk(path)


def _copy(files: Iterable[Path], home: Path, copy: Path, redactors: Mapping[Path, Redactor] | None = None) -> bool:
    """Copy files, and return False if one had been deleted. Spans in the inboxes of `redactors` are masked."""
    complete = True
    for file in list(files):
        redactor = redactors.get(file.parent) if redactors and file.name != NAME_FILE else None
        name = masked_name(file, redactor) if redactor else file.name
        if not (target := private_folder(copy / file.parent.relative_to(home)) / name).exists():
            try:
                if redactor:
                    target.write_bytes(masked_content(file, redactor))
                else:
                    shutil.copy2(file, target)
            except FileNotFoundError:
                complete = False
    return complete
