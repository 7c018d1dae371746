"""Where a copy of the evaluated traces is kept for other tools."""

from pathlib import Path
from typing import Self

from monitor.config.base import Section, Text


class PublishConfig(Section):
    url: Text

    def anchored(self, folder: Path) -> Self:
        return self
