"""The rules in sql/alerts. Each file's header gives its defaults, as in `-- threshold: 0.05`."""

import re
from functools import cache
from importlib import resources


@cache
def ready_made_sql() -> dict[str, str]:
    files = sorted((resources.files("monitor") / "sql" / "alerts").iterdir(), key=lambda file: file.name)
    return {f.name.removesuffix(".sql"): f.read_text(encoding="utf-8") for f in files if f.name.endswith(".sql")}


def defaults_of(name: str) -> dict[str, str]:
    return dict(re.findall(r"^-- (op|threshold|window): (.+)$", ready_made_sql()[name], re.MULTILINE))
