import json
from pathlib import Path

import openpyxl
import pytest

from promptlab import PromptlabError
from promptlab.files import streams
from promptlab.files.columns import find
from promptlab.files.streams import read_stream
from promptlab.files.tables import read_table
from promptlab.files.text import read_text, write_text
from promptlab.values.metrics import lower_is_better

ROWS = [{"id": "a", "text": "one\u2028line"}, {"id": "b", "text": "two"}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
readers = pytest.mark.parametrize("read", [read_table, read_stream])


@readers
@pytest.mark.parametrize(
    "text", ["\r".join(LINES), json.dumps(ROWS, indent=1), "\n".join(["```json", *LINES, "```"])]
)
def test_jsonl_with_bare_returns_an_array_or_a_fence(tmp_path, read, text):
    (path := tmp_path / "rows.jsonl").write_bytes(text.encode())
    assert read(path).to_dict("records") == ROWS


@readers
@pytest.mark.parametrize("name", ["keys.jsonl", "columns.csv"])
def test_a_small_file_that_stands_for_a_vast_table_is_refused(tmp_path, read, name):
    keys = "".join(f'{{"k{n}": 1}}\n' for n in range(30_000))
    (path := tmp_path / name).write_text(keys if "keys" in name else "c," * 30_000 + "c\n1\n")
    with pytest.raises(PromptlabError, match="limit of 20,000 columns"):
        read(path)


def test_a_log_has_a_limit_of_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "MAX_ROWS", 1)
    (path := tmp_path / "log.jsonl").write_bytes("\n".join(LINES).encode())
    with pytest.raises(PromptlabError, match="limit of 1 rows"):
        read_stream(path)


def test_a_styled_cell_in_the_far_corner_of_a_workbook_adds_nothing(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "score"], [], ["a", 1], ["b"]):
        book.active.append(row)
    book.active["XFD100000"].number_format = "0.0"
    book.save(path := tmp_path / "far.xlsx")
    assert read_table(path).to_dict("index") == {
        3: {"id": "a", "score": 1},
        4: {"id": "b", "score": None},
    }


def test_a_unit_in_brackets_is_part_of_a_name():
    assert find(["Latency (ms)"], "latency_ms") == "Latency (ms)"


def test_names_say_which_way_is_better():
    assert all(map(lower_is_better, ["Cost", "error rate", "hallucinated", "wer", "tokens_out"]))
    assert not any(map(lower_is_better, ["answer", "token_f1", "error_free", "refusal_correct"]))


def test_a_file_that_is_replaced_as_it_is_opened_is_read_whole(root, monkeypatch):
    path, opened = root / "a.txt", Path.open
    path.write_text("short")

    def replaced_first(self, *arguments, **options):
        monkeypatch.setattr(Path, "open", opened)
        write_text(path, "a longer text")
        return opened(self, *arguments, **options)

    monkeypatch.setattr(Path, "open", replaced_first)
    assert read_text(path) == "a longer text"
