"""The bulk families' writer against prometheus-client's."""

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from drmon_daemon.metrics import text
from drmon_daemon.metrics.family import Column, Family

LABELS = st.text(st.sampled_from('ab%s{}=,"\\\n é😀'), max_size=5)
VALUES = st.none() | st.booleans() | st.integers(0, 2**62) | st.floats(0, 1e18)
ROWS = st.dictionaries(st.tuples(LABELS, LABELS), st.tuples(VALUES, VALUES), max_size=8)


def samples(page):
    families = text_string_to_metric_families(page.decode())
    return [(f.type, s.name, s.labels, float(s.value)) for f in families for s in f.samples]


@given(st.lists(ROWS, min_size=1, max_size=3))
def test_both_write_the_same_samples_scrape_after_scrape(monkeypatch, scrapes):
    monkeypatch.setattr(text, "STRIDE", 3)
    writer = text.Writer()
    for rows in [*scrapes, scrapes[0]]:
        keys, columns = list(rows), []
        for index, name in enumerate(("drmon_x_total", "drmon_y")):
            numbers = text.Numbers(Column(keys, [values[index] for values in rows.values()]))
            list(numbers.encode())
            columns.append((Family(name, ("machine", "job_id"), "Help.", list), numbers))
        ours = samples(b"".join(writer.page(columns)))
        assert ours == samples(b"".join(text.by_library(f, n.column) for f, n in columns))
        known = sum(value is not None for values in rows.values() for value in values)
        assert len(ours) == sum(numbers.known for _, numbers in columns) == known
        assert sum(map(len, writer._labels.values())) <= text.PRUNE_AT * len(rows)
