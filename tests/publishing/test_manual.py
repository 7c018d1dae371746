import re

import yaml

from monitor import update_monitor
from monitor.publishing.database import column_name
from tests.helpers import append, code_blocks, page_text, row
from tests.publishing.targets import Sqlite

PAGE = "docs/publishing.md"


def example(language):
    [text] = code_blocks(PAGE, language)
    return text


def test_the_examples_work(model_server, log, tmp_path, monkeypatch):
    model_server.rate = lambda call, name: "no" if "Answer 0." in call.prompt else "yes"
    append(log, map(row, range(4)))
    monkeypatch.chdir(tmp_path)
    exec(example("python"))
    update_monitor("support-bot", {"metrics": ["safety"], "sample": 1})
    published = Sqlite(tmp_path / "results.db")
    published.refresh("support-bot")
    assert [day["pass_rate"] for day in published.run(example("sql"))] == [0.75]
    setting = yaml.safe_load(example("yaml"))
    assert update_monitor("support-bot", setting).monitoring_config["publish"] == setting["publish"]


def test_the_names_are_as_shown():
    shown = re.findall(r"\| `(guideline_adherence/.*?)` \| `(.*?)` \|", page_text(PAGE))
    assert [column_name(f"response/llm_judged/{name}", 63) for name, _ in shown] == [short for _, short in shown] != []
