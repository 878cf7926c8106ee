"""The layout of tables."""

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from drmon.display.table import Column, escape_controls, labelled, table

COLUMNS = [
    Column("ID", lambda row: row[0]),
    Column("NAME", lambda row: row[1], min_width=6, drop_order=1),
    Column("CPU", lambda row: row[2], right=True, drop_order=2),
    Column("HOSTS", lambda row: row[3], min_width=7, wraps=True),
]
ROWS = [("7", "a-long-name", "1h05m", ["node1:4", "node2:8"]), ("12", "名前", "3s", [])]
TEXT = st.text("a1 ,[]名é😀\u0301\u200d\u202e\u2028\xa0\x1b\x9b\x07\t\r\n", max_size=150)


def plain(lines):
    return [click.unstyle(line) for line in lines]


def test_with_no_width_a_row_is_one_whole_line():
    assert plain(table(COLUMNS, ROWS, None)) == [
        "ID  NAME           CPU  HOSTS",
        "7   a-long-name  1h05m  node1:4, node2:8",
        "12  名前            3s  -",
    ]


def test_text_is_cut_and_lists_wrap_before_a_column_goes():
    assert plain(table(COLUMNS, ROWS, 28)) == [
        "ID  NAME        CPU  HOSTS",
        "7   a-long-…  1h05m  node1:4",
        "                     node2:8",
        "12  名前         3s  -",
    ]


@pytest.mark.parametrize(
    ("width", "text"),
    [(10, "node… (+2)"), (20, "node1:12 (+2)"), (27, "node1:12, node2:12 (+1)")],
)
def test_a_list_that_does_not_wrap_counts_what_it_leaves_out(width, text):
    hosts = Column("HOSTS", lambda row: ["node1:12", "node2:12", "node3:12"], min_width=10)
    assert table([hosts], [None], width)[1] == text


def test_a_figure_is_left_out_rather_than_cut_and_the_table_says_so():
    lines = plain(table(COLUMNS, ROWS, 24))
    assert lines[0].split() == ["ID", "NAME", "HOSTS"]
    assert lines[4].startswith("No room for CPU;")


@given(TEXT, st.lists(TEXT, max_size=4), st.integers(20, 100))
def test_any_text_fits_and_cannot_steer_the_terminal(name, hosts, width):
    lines = table(COLUMNS, [("7", name, "3s", hosts)], width)
    lines += labelled([("Name", name), ("Hosts", hosts)], width)
    for line in plain(lines):
        assert cell_len(line) <= width
        assert "".join(line.split()).isprintable() and len(line.splitlines()) <= 1


def test_control_characters_are_escaped_and_markup_is_left_alone():
    assert escape_controls("[red]é\x1b[2J\n\u202e\x9b") == "[red]é\\x1b[2J\\n\\u202e\\x9b"
