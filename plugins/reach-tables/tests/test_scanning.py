"""The inspection's tests of reading cover the forms that files come in."""

import json
import tracemalloc

import pytest
from reach_tables import read_tables, scan_tables, write_table


def has_text(cells):
    return "text" in cells


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl"])
def test_a_scan_of_text_holds_far_less_than_the_file(tmp_path, name):
    path = tmp_path / name
    write_table(path, ["n", "text"], ([number, "word " * 1000] for number in range(2000)))
    read_tables(path, has_text)  # what is loaded once is not the scan's
    tracemalloc.start()
    try:
        last = [row.cell(0) for scan in scan_tables(path, has_text) for row in scan.rows][-1]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert last == "1999"
    assert peak < path.stat().st_size / 10


@pytest.mark.parametrize("name", ["in.xlsx", "in.jsonl"])
def test_values_keep_their_types(tmp_path, name):
    write_table(tmp_path / name, ["n", "share", "text"], [[7, 0.5, "007"]])
    [table] = read_tables(tmp_path / name, has_text)
    assert [(row.cells, [*map(row.value, range(3))]) for row in table.rows] == [(["7", "0.5", "007"], [7, 0.5, "007"])]


def test_json_values_may_span_lines_or_share_one_and_an_error_has_its_line(tmp_path):
    path, spread = tmp_path / "in.json", json.dumps({"text": "a", "more": [1, 2]}, indent=1) + "\n"
    path.write_text(spread * 3 + '{"text": "b"} {"text":\n"c"}\n')
    assert [row.cell(0) for row in read_tables(path, has_text)[0].rows] == list("aaabc")
    path.write_text(spread * 3 + '{"text": b}\n' + spread)
    with pytest.raises(ValueError, match="line 22, column 10"):
        read_tables(path, has_text)
