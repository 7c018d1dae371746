"""SQL that runs unattended, and so may only read the monitors' own tables."""

import re
import threading
from collections.abc import Sequence
from datetime import datetime

import duckdb
import pyarrow as pa

from monitor.errors import QueryError
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.catalog import install_views
from monitor.warehouse.engine import explained, literal, open_engine

TIME_LIMIT_SECONDS = 30.0
MEMORY_LIMIT = "1GB"


def guarded_query(
    registry: Registry, scope: Sequence[StoredMonitor], sql: str, now: datetime, most_rows: int
) -> pa.Table:
    with open_engine() as db:
        files = install_views(db, registry, scope, sql)
        db.execute("SET allowed_paths = ?", [files])
        db.execute(
            f"SET memory_limit = '{MEMORY_LIMIT}'; SET enable_external_access = false; SET lock_configuration = true"
        )
        timer = threading.Timer(TIME_LIMIT_SECONDS, db.interrupt)
        timer.start()
        try:
            # query() takes a lone SELECT and nothing else, not even a COPY hidden in a WITH clause.
            return db.sql(f"SELECT * FROM query(?) LIMIT {most_rows}", params=[_with_now(sql, now)]).to_arrow_table()
        except duckdb.InterruptException:
            raise QueryError(f"The query ran for more than {TIME_LIMIT_SECONDS:g} s and was stopped.") from None
        except duckdb.Error as error:
            raise explained(error) from None
        finally:
            timer.cancel()


def _with_now(sql: str, now: datetime) -> str:
    """Put the time in place of $now, outside strings, quoted names and comments."""
    pieces = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(\$now\b)""", re.DOTALL | re.IGNORECASE)
    return pieces.sub(lambda match: f"({literal(now)})" if match[1] else match[0], sql)
