import ast
from pathlib import Path

import pytest

import monitor
from monitor.errors import Cause, Problem


def test_every_summary_is_a_literal():
    calls = [
        (path.name, node)
        for path in Path(monitor.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
    ]
    causes = [(name, call) for name, call in calls if getattr(call.func, "id", None) == "Cause"]
    assert len(causes) > 10
    assert [name for name, call in causes if len(call.args) != 2 or not isinstance(call.args[1], ast.Constant)] == []


def test_a_figure_cannot_be_text():
    cause = Cause("source", "{rows:,} rows.")
    assert Problem(cause, "a customer's words", {"rows": 1200}).summary == "1,200 rows."
    with pytest.raises(TypeError):
        _ = Problem(Cause("source", "{rows} rows."), figures={"rows": "a customer's words"}).summary
