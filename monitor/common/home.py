"""The home folder (MONITOR_HOME), which holds the registry, the tables and the inbox."""

import os
from pathlib import Path

import platformdirs

from monitor.errors import StorageError


def home_path() -> Path:
    chosen = os.environ.get("MONITOR_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("agent-monitor")


def shared_setting(home: Path, variable: str) -> str | None:
    """The variable's URL of shared storage. It applies only to MONITOR_HOME, and not to the demo's home."""
    return (os.environ.get(variable, "").strip() or None) if home == home_path() else None


def private_folder(path: Path) -> Path:
    """Create the folder, readable by this user alone: it will hold what customers typed."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot create {path}: {error.strerror}. Set MONITOR_HOME to a writable folder.") from error
    return path


def sync_to_disk(path: Path) -> None:
    """Make a new file, and its entry in its folder, survive a power cut."""
    for target in (path, path.parent) if os.name == "posix" else (path,):
        descriptor = os.open(target, os.O_RDONLY if target.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
