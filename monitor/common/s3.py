"""S3 and stores that speak its protocol, set up by the usual AWS environment variables."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath

import pyarrow.fs as pafs

SCHEME = "s3://"


def is_s3(location: object) -> bool:
    return str(location).startswith(SCHEME)


def locate(location: "str | Path | S3Path") -> tuple[pafs.FileSystem, str]:
    """The file system that holds an s3:// URL or a local path, and its name there."""
    if is_s3(location):
        return filesystem(), str(location).removeprefix(SCHEME)
    return pafs.LocalFileSystem(), str(location)


def filesystem() -> pafs.S3FileSystem:
    return _filesystem(_endpoint(), _region(), os.environ.get("AWS_ACCESS_KEY_ID"), os.getpid())


def delta_options(location: object) -> dict[str, str] | None:
    """deltalake's `storage_options` for the endpoint and region of `filesystem`. It finds its own credentials."""
    if not is_s3(location):
        return None
    options = {"AWS_REGION": _region()}
    if endpoint := _endpoint():
        options |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": str(endpoint.startswith("http://")).lower()}
    return options


@dataclass(frozen=True, slots=True)
class S3Path:
    """The part of `pathlib.Path` that tables and inboxes need."""

    url: str
    size: int = 0  # as listed

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(f"{self.url.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return PurePosixPath(self.url).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.url).suffix

    def read_bytes(self) -> bytes:
        files, key = locate(self)
        with files.open_input_stream(key, compression=None) as stream:
            return bytes(stream.readall())

    def write_bytes(self, content: bytes) -> None:
        """Write the object, which appears whole or not at all."""
        files, key = locate(self)
        with files.open_output_stream(key, compression=None) as stream:
            stream.write(content)

    def unlink(self, missing_ok: bool = False) -> None:
        files, key = locate(self)
        try:
            files.delete_file(key)
        except FileNotFoundError:
            if not missing_ok:
                raise

    def iterdir(self) -> Iterator["S3Path"]:
        files, key = locate(self)
        for found in files.get_file_info(pafs.FileSelector(key, allow_not_found=True)):
            yield S3Path(SCHEME + found.path, found.size or 0)


def _endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


def _region() -> str:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"


@lru_cache(maxsize=1)
def _filesystem(endpoint: str | None, region: str, *_renewed_when_these_change: object) -> pafs.S3FileSystem:
    # A delayed open sends a small file in one request, and not as an upload in parts.
    return pafs.S3FileSystem(endpoint_override=endpoint, region=region, allow_delayed_open=True, request_timeout=60)
