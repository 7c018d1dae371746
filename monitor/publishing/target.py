"""What a published table has to do, whatever holds it."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Protocol

import pyarrow as pa

from monitor.errors import PublishError


class Target(Protocol):
    """One monitor's rows in a table that others may share. Every method is safe to repeat."""

    def exists(self) -> bool:
        """Whether the table exists. Raises if something is there that publishing did not make."""

    def prepare(self, schema: pa.Schema) -> None:
        """Create the table, or add the columns that it lacks."""

    def rows_by_day(self, since: date) -> Mapping[date, int]: ...

    def write(self, day: date, rows: pa.Table) -> None:
        """Put these rows in place of any with their ids, all at once. A column that they lack becomes NULL."""

    def erase(self, request_ids: Sequence[str]) -> None:
        """Remove the rows, and as far as the storage allows every earlier copy of them."""

    def remove_before(self, moment: datetime) -> None: ...

    def tidy(self) -> None:
        """Reclaim the space of removed rows. Called once a day."""


class Unusable(PublishError):
    """Why the target cannot be written to, as a sentence with no secret in it."""
