"""docs/architecture.md names only files that exist, and every package."""

import re
from pathlib import Path

import monitor

PACKAGE = Path(monitor.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")


def test_its_files_exist():
    paths = re.findall(r"`([\w/]+\.(?:py|sql))`", PAGE)
    assert len(paths) > 20
    assert [path for path in paths if not (PACKAGE / path).exists()] == []


def test_its_lists_are_in_the_files_that_it_names():
    lists = re.findall(r"`(\w+)`, in `([\w/]+\.py)`", PAGE)
    assert len(lists) > 5
    assert [name for name, path in lists if name not in (PACKAGE / path).read_text(encoding="utf-8")] == []


def test_it_names_every_package():
    packages = [path.parent.name for path in PACKAGE.glob("*/__init__.py")]
    assert [name for name in packages if f"`{name}`" not in PAGE] == []
