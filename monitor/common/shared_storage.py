"""Where the tables and the inbox live: under the home folder, or on S3 when MONITOR_TABLES_URL says so."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from monitor.common.home import shared_setting
from monitor.common.inbox import Inbox, InboxFile, folder_name
from monitor.common.s3 import SCHEME, S3Path, is_s3
from monitor.errors import StorageError

TABLES_URL = "MONITOR_TABLES_URL"


def storage_root(home: Path) -> Path | S3Path:
    url = shared_setting(home, TABLES_URL)
    if url and not (is_s3(url) and url.removeprefix(SCHEME).strip("/")):
        raise StorageError(f"{TABLES_URL} must look like s3://bucket/folder.")
    return S3Path(url) if url else home


def shared_inbox(home: Path, endpoint_name: str) -> "SharedInbox | None":
    root = storage_root(home)
    return SharedInbox(home, endpoint_name, root) if isinstance(root, S3Path) else None


def open_inbox(home: Path, endpoint_name: str) -> Inbox:
    """The inbox that runs read."""
    return shared_inbox(home, endpoint_name) or Inbox(home, endpoint_name)


def all_inboxes(home: Path, endpoint_name: str) -> list[Inbox]:
    """This machine's inbox and the one on S3, if any: the local one may hold spans that are not yet uploaded."""
    shared = shared_inbox(home, endpoint_name)
    return [Inbox(home, endpoint_name), *([shared] if shared else [])]


class SharedInbox(Inbox):
    """An inbox on S3, which the runs of every machine read."""

    def __init__(self, home: Path, endpoint_name: str, root: S3Path) -> None:
        super().__init__(home, endpoint_name)
        self._prefix = root / "inbox" / folder_name(endpoint_name)

    def files(self) -> list[InboxFile]:
        try:
            return sorted(self._prefix.iterdir(), key=lambda file: file.name)
        except OSError as error:
            raise StorageError(f"Cannot list {self._prefix}: {error}") from error

    def take_over(self, files: Iterable[InboxFile]) -> None:
        """Move these local files to S3."""
        for file in files:
            try:
                content = file.read_bytes()
            except FileNotFoundError:  # another process on this machine was quicker
                continue
            self._reserve(len(content))
            self.replace(file, file.name, content)

    def _write(self, name: str, content: bytes) -> InboxFile:
        try:
            (self._prefix / name).write_bytes(content)
        except OSError as error:
            raise StorageError(f"Cannot write to {self._prefix}: {error}") from error
        return self._prefix / name

    def _prepare(self, new_bytes: int | None) -> None:
        """A prefix needs no making, and a bucket does not fill up."""

    def _sizes(self) -> Iterator[int]:
        return (file.size for file in self._prefix.iterdir())

    def _changed_ns(self) -> int:
        return 0  # S3 has no quick way to tell, so a full inbox is counted again a little later
