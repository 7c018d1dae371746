"""The process in which guarded SQL runs. It reads a JSON request a line, and writes one framed reply to each."""

import json
import math
import os
import signal
import struct
import sys
from typing import IO, Any

import duckdb
import pyarrow as pa

from monitor.errors import QueryError
from monitor.warehouse.duckdb import explained, literal, open_engine

MEMORY_LIMIT_MB = 1024
LARGEST_RESULT_MB = 64
FRAME = struct.Struct("<?Q")  # whether it failed, and the size of the Arrow stream or the message that follows
OUT_OF_MEMORY = f"The query needed more than {MEMORY_LIMIT_MB:,} MB of memory and was stopped."
_OWN_MEMORY_MB = 512  # the interpreter, the libraries and their threads' stacks
_MOST_THREADS = 4


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # nothing that a library prints can then be taken for a reply
    _confine()
    db: duckdb.DuckDBPyConnection | None = None
    for line in sys.stdin.buffer:
        request = json.loads(line)
        _die_in(request["seconds"] + 5)  # should the parent, which keeps the time, be killed
        try:
            result = b""
            if db and "sql" in request:
                result = _run(db, request)
            else:
                if db:
                    db.close()
                db = _open(request["views"], request["files"]) if "views" in request else None
            _reply(replies, False, result)
        except (MemoryError, duckdb.OutOfMemoryException):
            _reply(replies, True, OUT_OF_MEMORY.encode())
        except (duckdb.Error, pa.ArrowException, OSError, QueryError) as error:
            message = str(explained(error) if isinstance(error, duckdb.Error) else error)
            _reply(replies, True, message[:1000].encode(errors="replace"))
        _die_in(0)


def _confine() -> None:
    # A service manager signals the whole group; dying of it would look like a broken rule. The closed pipe ends us.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, signal.SIG_IGN)
    if sys.platform == "linux":
        import resource

        most = (MEMORY_LIMIT_MB + _OWN_MEMORY_MB) * 2**20
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _die_in(seconds: float) -> None:
    if sys.platform != "win32":
        signal.alarm(math.ceil(seconds))


def _open(views: str, files: list[str]) -> duckdb.DuckDBPyConnection:
    db = open_engine()
    db.execute(f"""
        ATTACH {literal(views)} AS tables (READ_ONLY); USE tables;
        SET allowed_paths = [{", ".join(map(literal, files))}]::VARCHAR[];
        SET memory_limit = '{MEMORY_LIMIT_MB}MiB';
        SET threads = {min(_MOST_THREADS, os.cpu_count() or 1)};
        SET enable_external_access = false;
        SET lock_configuration = true""")
    return db


def _run(db: duckdb.DuckDBPyConnection, request: dict[str, Any]) -> bytes:
    db.execute(f"SET VARIABLE now = {literal(request['now'])}")
    # query() takes a lone SELECT and nothing else, not even a COPY hidden in a WITH clause.
    lone_select = f"SELECT * FROM query({literal(request['sql'])}) LIMIT {request['most_rows']}"
    rows: pa.Table = db.execute(lone_select).to_arrow_table()
    if rows.nbytes > LARGEST_RESULT_MB * 2**20:
        raise QueryError(f"The result is larger than {LARGEST_RESULT_MB} MB; select fewer rows or columns.")
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_table(rows)
    return bytes(sink.getvalue())


def _reply(replies: IO[bytes], failed: bool, body: bytes) -> None:
    replies.write(FRAME.pack(failed, len(body)) + body)
    replies.flush()
