"""The manual's links lead somewhere, and the examples on its core pages run. Each feature's tests run its own page."""

import re
import shlex
from pathlib import Path

import pytest

from monitor import query
from tests.helpers import append, code_blocks, row

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("name", ["quick-start", "configuration", "tables", "databricks"])
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = code_blocks(f"docs/{name}.md", "python")
    assert examples
    exec("\n".join(examples), {})
    for sql in code_blocks(f"docs/{name}.md", "sql"):
        query(sql)


def test_the_commands_of_the_readme_and_of_a_backfill_run(tmp_path, log, monkeypatch, cli, model_server):
    monkeypatch.chdir(tmp_path)
    append(log, map(row, range(100)))
    lines = "".join(code_blocks("README.md", "sh") + code_blocks("docs/sampling.md", "sh")).splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if re.match("monitor (?!serve)", line)]
    outputs = {words[0]: cli(*words) for words in commands}
    assert {name: ran.code for name, ran in outputs.items()} == {"create": 0, "run": 0, "sql": 0, "backfill": 0}
    assert "groundedness" in outputs["sql"].out
    assert "requests to judge" in outputs["backfill"].out
