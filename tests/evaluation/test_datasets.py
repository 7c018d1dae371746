import csv
import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import (
    ConfigError,
    QueryError,
    add_to_dataset,
    compare,
    delete_dataset,
    evaluate,
    export_dataset,
    get_dataset,
    get_evaluation,
    list_datasets,
    refresh_monitor,
)
from monitor.evaluation import datasets, rows
from monitor.evaluation.data import FORMATS
from monitor.registry import items as stored_items
from monitor.registry.database import Registry
from monitor.traces.cells.spreadsheet import original_cell, safe_cell
from tests.evaluation.helpers import echo, items
from tests.helpers import append, row, watch

AWKWARD = [
    {"id": "007", "question": '=HYPERLINK("x")', "answer": "-5"},
    {"id": "b", "question": 'Two\nlines, "quoted"; 日本語', "answer": "'=1", "generated_answer": "@all"},
    {
        "id": "c",
        "question": "And for kids?",
        "generated_answer": "Half.",
        "retrieved_context": [{"content": "Kids pay half.", "doc_uri": "kb/1"}],
        "history": [{"role": "user", "content": "Fares?"}, {"role": "assistant", "content": "$4."}],
        "tool_calls": [{"name": "fare", "arguments": '{"age": 9}'}],
        "tool_results": ["2"],
        "execution_time_ms": 1200,
        "cost_usd": 0.001,
    },
]


def triples(name="set"):
    return get_dataset(name).select("id", "question", "answer").rows()


@pytest.mark.parametrize("extension", FORMATS)
def test_a_dataset_comes_back_from_each_format_as_it_was(extension, tmp_path):
    add_to_dataset("set", AWKWARD)
    assert triples() == [(item["id"], item["question"], item.get("answer")) for item in AWKWARD]
    path = tmp_path / f"set.{extension}"
    assert export_dataset("set", path) == 3
    add_to_dataset("copy", path)
    assert get_dataset("copy").to_dicts() == get_dataset("set").to_dicts()
    assert get_dataset("copy").select(*AWKWARD[2]).row(2, named=True) == AWKWARD[2]
    assert str(add_to_dataset("set", path)) == "set: 0 added, 3 already there."


def test_no_exported_cell_is_a_formula():
    add_to_dataset("set", AWKWARD)
    export_dataset("set", path := Registry().home / "set.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert not [cell for line in csv.reader(file) for cell in line if cell.startswith(("=", "@", "+"))]


@settings(max_examples=200)
@given(st.text("'=-+@ \t1a", max_size=5))
def test_a_cell_is_read_back_as_it_was_given(text):
    assert original_cell(safe_cell(text)) == text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "\ufeffMy questions\r\n\r\nID;Question;Expected Answer;Date\r\n1.0;Why?;42;soon\r\n;;;\r\n"),
        ("a.tsv", "id\tquery\tground_truth\tanswer\n1\tWhy?\t42\tWhat the app said\n"),
        ("a.json", '{"data": [{"id": 1, "question": "Why?", "answer": 42}]}'),
        ("a.jsonl", '{"request_id": "1", "request": "Why?", "expected_response": " 42 "}'),
    ],
)
def test_files_read_as_people_save_them(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    add_to_dataset("set", tmp_path / name)
    assert triples() == [("1", "Why?", "42")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,question\n1,Why?\n1,How?\n", r"line 3: the id '1' was already used \(.*line 2\)"),
        ("a.csv", "id,question,answer\n1,Why?,\n2,,No\n", "line 3: the question is empty"),
        ("a.csv", "id,frage\n1,Warum?\n", r"no column is named question among: id, frage\.$"),
        ("a.csv", "id,question,reference,reference\n1,Why?,A,B\n", "two columns are named 'reference'"),
        ("a.jsonl", '{"question": "Why?"}\n{"quest\n', "line 2: not valid JSON"),
        ("a.json", '[{"frage": "Warum?", "answer": "So"}]', "item 1: no column is named question among: frage, answer"),
        ("a.json", "[]", "There are no items"),
        ("a.parquet", "PAR1", "not a whole Parquet file"),
        ("a.xlsx", "PK\3\4", "save the rows as CSV"),
    ],
)
def test_a_bad_file_is_refused_whole_with_the_place(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(ConfigError, match=message):
        add_to_dataset("set", tmp_path / name)
    assert list_datasets() == []


def test_too_many_items_are_refused(monkeypatch):
    monkeypatch.setattr(rows, "MOST_ITEMS", 2)
    with pytest.raises(ConfigError, match="At most"):
        add_to_dataset("set", iter(lambda: "Why?", None))


def test_items_without_ids_keep_theirs_in_any_order():
    add_to_dataset("set", ["Why?", "How?", "Why?"])
    added = add_to_dataset("set", pl.DataFrame({"question": ["When?", "How?"], "answer": [None, "So."]}))
    assert (added.added, added.updated) == (1, 1)
    assert [cells[1:] for cells in triples()] == [("Why?", None), ("How?", "So."), ("Why?", None), ("When?", None)]


def test_another_question_under_a_known_id_needs_overwrite():
    add_to_dataset("set", items(2))
    other = [{"id": 9, "question": "New?"}, {"id": 0, "question": "Other?"}]
    with pytest.raises(ConfigError, match="already has an item '0'"):
        add_to_dataset("set", other)
    assert len(triples()) == 2
    add_to_dataset("set", other, overwrite=True)
    assert triples() == [("0", "Other?", None), ("1", "Question 1?", "Reference 1."), ("9", "New?", None)]


@pytest.fixture
def traffic(log):
    watch(append(log, [row(1, session_id="s"), row(2), row(3, request=None)]), metrics=[])
    refresh_monitor("bot")


def test_a_logged_answer_is_never_the_reference(traffic):
    added = add_to_dataset("set", sql="select * from evaluated_traces order by request_id")
    assert str(added) == "set: 2 added, 1 left out because no question was logged."
    assert triples() == [("r1", "Question 1?", None), ("r2", "Question 2?", None)]
    assert evaluate("set", metrics=[]).rows["generated_answer"].to_list() == ["Answer 1.", "Answer 2."]
    datasets.set_reference(Registry(), "set", "r1", "By hand.")
    assert datasets.add_requests(Registry(), "set", "bot", ["r1"]).unchanged == 1
    add_to_dataset("set", sql="select request_id, response as answer from evaluated_traces where request_id = 'r2'")
    assert get_dataset("set")["answer"].to_list() == ["By hand.", "Answer 2."]
    with pytest.raises(QueryError, match="must select request_id"):
        add_to_dataset("set", sql="select request from evaluated_traces")
    with pytest.raises(ConfigError, match="'bot' has no request with the id 'r9'"):
        datasets.add_requests(Registry(), "set", "bot", ["r9"])


def test_two_monitors_may_use_one_request_id(traffic, log):
    watch(log, "twin", metrics=[])
    refresh_monitor("twin")
    sql = "select endpoint_name, request_id from evaluated_traces where request_id = 'r1' order by 1"
    assert [add_to_dataset("set", sql=sql).added for _ in range(2)] == [2, 0]
    assert get_dataset("set")["id"].to_list() == ["r1", "twin/r1"]


def test_forgetting_reaches_every_copy(traffic, tmp_path):
    datasets.add_requests(Registry(), "set", "bot", ["r1", "r2"])
    export_dataset("set", tmp_path / "set.csv")
    evaluate(tmp_path / "set.csv", echo, [], alias="a")
    with Registry().write() as db:
        assert stored_items.forget(db, "other", ["r1"]) == 0
        assert stored_items.forget(db, "bot", session_ids=["s"]) == 2
    assert get_dataset("set")["id"].to_list() == get_evaluation("a").rows["id"].to_list() == ["r2"]


def test_the_commands(cli, tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(items(3)))
    assert cli("datasets", "add", "set", path).out == "set: 3 added.\n"
    assert "has no item with the id '7'" in cli("datasets", "remove", "set", "0", "7").err
    assert cli("datasets", "remove", "set", "2").code == 0
    assert json.loads(cli("datasets", "show", "set", "--json").out) == items(2)
    assert "Reference 1." in cli("datasets", "show", "set").out
    assert json.loads(cli("datasets", "list", "--json").out)[0]["item_count"] == 2
    assert "did you mean 'set'" in cli("datasets", "show", "sett").err
    assert "not as 'xlsx'" in cli("datasets", "export", "set", tmp_path / "a.xlsx").err
    assert "would be taken for a file" in cli("datasets", "add", path, path).err
    assert "No such file" in cli("datasets", "add", "set", tmp_path / "b.csv").err
    assert cli("datasets", "delete", "set").code == 0
    assert "There are no datasets" in cli("datasets", "list").out


@pytest.mark.slow
def test_datasets_and_runs_in_postgresql(postgres_url, monkeypatch):
    monkeypatch.setenv("MONITOR_REGISTRY_URL", postgres_url)
    add_to_dataset("set", [*AWKWARD, {"id": "nul\0", "question": "a\0b"}])
    runs = [evaluate("set", lambda question: "x\0\ud800", [], alias="a") for _ in range(2)]
    assert get_evaluation("a").rows.equals(runs[1].rows)
    assert compare(*runs)["app errors"].count_a == list_datasets()[0].item_count == 4
    delete_dataset("set")
    assert list_datasets() == []


@pytest.mark.parametrize("file_format", FORMATS)
def test_the_reference_none_is_an_answer(tmp_path, file_format):
    add_to_dataset("fees", [{"question": "Which fees?", "answer": "None"}, {"question": "Why?", "answer": " "}])
    export_dataset("fees", path := tmp_path / f"fees.{file_format}")
    add_to_dataset("copy", path)
    assert get_dataset("copy")["answer"].to_list() == ["None", None]


def test_only_in_csv_does_null_stand_for_no_reference(tmp_path):
    (path := tmp_path / "dump.csv").write_text("question,answer\nA?,NULL\nB?,#N/A\nC?,Yes\n")
    add_to_dataset("dump", path)
    add_to_dataset("dump", [{"question": "D?", "answer": "NULL"}, {"question": "E?", "answer": float("nan")}])
    assert get_dataset("dump")["answer"].to_list() == [None, None, "Yes", "NULL", None]
