"""Escaping and number formats in CSV."""

import csv
import io

import pytest

from drmon.display.export import text_cell, to_csv


@pytest.mark.parametrize(
    "text",
    ["=1+1", "+1", "-x", "@SUM(A1)", " =1", "\uff1d1", "12.10", "007", "1e5", "3-4", "10:30",
     "$5", "(1)", "123456789012", "TRUE", "MARCH1", "Sep-2", "#N/A", "'quoted"],
)  # fmt: skip
def test_text_that_would_be_run_or_converted_is_marked(text):
    assert text_cell(text) == f"'{text}"


@pytest.mark.parametrize(
    "text", ["12", "0", "weather-model", "node1:4 node2:8", "名前", "/a/b", ""]
)
def test_other_text_is_left_alone(text):
    assert text_cell(text) == text


def test_no_text_starts_a_cell_or_a_row_of_its_own():
    assert text_cell('a;=1;"@b;c') == "a;'=1;'\"@b;c"
    assert text_cell("a\r\n=1\t=2") == "a\\r\\n=1\\t=2"


def test_numbers_stay_numbers_and_unknown_is_empty():
    values = [None, 0, -1, 2**40, 60.0, 0.1 + 0.2, False, 'a,"b"']
    text = to_csv({"value": lambda value: value, "end": lambda value: 1}, values).decode()
    assert [row[0] for row in csv.reader(io.StringIO(text))] == [
        *("value", "", "0", "-1", "1099511627776", "60", "0.3", "false", 'a,"b"')
    ]
