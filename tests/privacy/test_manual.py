import re
import shlex

import yaml

from monitor import refresh_monitor
from tests.helpers import append, code_blocks, page_text, row, rows, watch

PAGE = "docs/privacy.md"


def test_the_examples_work(log, cli, tmp_path):
    text = " ".join(page_text(PAGE).split())
    said, stored = re.search(r"`(Refund.*?)` is stored as `(.*?)`", text).groups()
    settings = yaml.safe_load("".join(code_blocks(PAGE, "yaml") + code_blocks("docs/upkeep.md", "yaml")))
    append(log, [row(1, request=said), row(2, request_id="req-17"), row(3, session_id="chat-42")])
    watch(log, "support-bot", metrics=[], **settings)
    refresh_monitor("support-bot")
    for line in "".join(code_blocks(PAGE, "sh") + code_blocks("docs/upkeep.md", "sh")).splitlines():
        assert cli(*shlex.split(line.replace("/backups", str(tmp_path)))[1:]).code == 0
    exec(*code_blocks(PAGE, "python"), {})
    assert rows("select request from evaluated_traces") == [(stored,)]
