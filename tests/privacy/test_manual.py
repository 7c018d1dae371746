import re
import shlex

import yaml

from monitor import refresh_monitor
from tests.helpers import append, row, rows, watch
from tests.test_docs import ROOT, blocks

PAGE = "docs/privacy.md"


def test_the_examples_work(log, cli, tmp_path):
    text = " ".join((ROOT / PAGE).read_text(encoding="utf-8").split())
    said, stored = re.search(r"`(Refund.*?)` is stored as `(.*?)`", text).groups()
    settings = yaml.safe_load("".join(blocks(PAGE, "yaml") + blocks("docs/upkeep.md", "yaml")))
    append(log, [row(1, request=said), row(2, request_id="req-17"), row(3, session_id="chat-42")])
    watch(log, "support-bot", metrics=[], **settings)
    refresh_monitor("support-bot")
    for line in "".join(blocks(PAGE, "sh") + blocks("docs/upkeep.md", "sh")).splitlines():
        assert cli(*shlex.split(line.replace("/backups", str(tmp_path)))[1:]).code == 0
    exec(*blocks(PAGE, "python"), {})
    assert rows("select request from evaluated_traces") == [(stored,)]
