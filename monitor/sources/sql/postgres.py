"""PostgreSQL has times that Python has not, such as infinity. One of them must not fail a whole query."""

from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format


class _TimeOrText(Loader):
    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual = psycopg.adapters.get_loader(oid, Format.TEXT)
        assert usual
        self._usual = usual(oid, context)

    def load(self, data: Buffer) -> Any:
        try:
            return self._usual.load(data)
        except psycopg.DataError:
            return bytes(data).decode()


def read_odd_times_as_text(connection: Any) -> None:
    for kind in ("date", "timestamp", "timestamptz"):
        connection.adapters.register_loader(kind, _TimeOrText)
