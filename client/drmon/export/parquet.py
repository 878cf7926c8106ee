"""The tables' columns, and their files. Only this module needs pyarrow."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa  # type: ignore[import-not-found, import-untyped, unused-ignore]
import pyarrow.parquet as pq  # type: ignore[import-not-found, import-untyped, unused-ignore]

from drmon.export.folder import Table
from drmon.export.rows import REPEATED, Key, Row, names_of

#: The most rows that are read at once, and the rows of a group in a file.
BATCH_ROWS, GROUP_ROWS = 10_000, 100_000

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_TIME = pa.timestamp("us", tz="UTC")
# Parquet's own name for a list's items, so that a file that is read back has this same type.
_NAMES = pa.list_(pa.field("element", _TEXT))
_LABELS = dict.fromkeys(("cluster", *REPEATED, "queue_name"), _TEXT)
_USE = {
    "start_time": _TIME,
    "finish_time": _TIME,
    "slots": _WHOLE,
    **dict.fromkeys(("slot_time", "cpu_time", "gpu_time", "memory_time", "billing_time"), _REAL),
    "peak_memory": _WHOLE,
    "floors": _NAMES,
}
_JOB = {
    "array_job_id": _TEXT,
    "array_task_id": _WHOLE,
    "job_state": _TEXT,
    "job_sub_state": _TEXT,
    "exit_status": _WHOLE,
    "attempts": _WHOLE,
    "submission_time": _TIME,
    "wait_time": _REAL,
}
_ATTEMPT = {
    "attempt": _WHOLE,
    "machines": _NAMES,
    "planned_duration": _REAL,
    "planned_memory": _WHOLE,
}
SCHEMAS = {
    "jobs": pa.schema(_LABELS | _JOB | _USE | {"store_id": _TEXT, "checksum": _WHOLE}),
    "attempts": pa.schema(_LABELS | _ATTEMPT | _USE),
}


class DamagedError(Exception):
    """A file of the export is missing, or is not one of its tables."""


def _batches(file: Path, table: Table, columns: list[str] | None = None) -> Iterator[Any]:
    try:
        with pq.ParquetFile(file, page_checksum_verification=True) as reader:
            if reader.schema_arrow != SCHEMAS[table]:
                raise DamagedError(f"{file} has other columns than this drmon writes")
            yield from reader.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise DamagedError(f"cannot read {file}: {' '.join(str(error).split())}") from None


def read_keys(file: Path) -> Iterator["Keys"]:
    return map(Keys, _batches(file, "jobs", list(Key._fields)))


class Keys:
    """The keys of some of a file's jobs. Few are ever needed whole."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch
        ids = (batch[name].to_pylist() for name in ("job_id", "array_job_id", "array_task_id"))
        self._names = list(map(names_of, *ids))
        self.names = {name for both in self._names for name in both}

    def named(self, wanted: set[str]) -> Iterator[Key]:
        mask = [not wanted.isdisjoint(both) for both in self._names]
        chosen = self._batch.filter(pa.array(mask, pa.bool_()))
        columns = (chosen[name] for name in Key._fields)
        plain = (column.cast(_WHOLE) if column.type == _TIME else column for column in columns)
        return map(Key, *(column.to_pylist() for column in plain))


class Writer:
    """Writes one table's file, with no more than a row group in memory."""

    def __init__(self, writer: Any, table: Table) -> None:
        self._writer, self._table = writer, table
        self._held: list[Any] = []
        self.rows = 0

    @classmethod
    @contextlib.contextmanager
    def to(cls, file: Path, table: Table) -> Iterator["Writer"]:
        options = {"compression": "zstd", "write_page_checksum": True}
        # Python's own file, since pyarrow's errors for a full disk have no plain cause.
        with file.open("wb") as sink, pq.ParquetWriter(sink, SCHEMAS[table], **options) as inner:
            yield (writer := cls(inner, table))
            writer._flush()

    def add(self, rows: list[Row]) -> None:
        self._hold(pa.RecordBatch.from_pylist(rows, SCHEMAS[self._table]))

    def copy(self, file: Path, dropped: Callable[[list[str]], set[tuple[str, str]]]) -> None:
        """Add the file's rows, but for those whose uid and id `dropped` returns for their uids."""
        for batch in _batches(file, self._table):
            jobs = list(zip(batch["job_uid"].to_pylist(), batch["job_id"].to_pylist(), strict=True))
            gone = dropped([uid for uid, _ in jobs])
            self._hold(batch.filter(pa.array([job not in gone for job in jobs], pa.bool_())))

    def _hold(self, batch: Any) -> None:
        self._held.append(batch)
        self.rows += len(batch)
        if sum(map(len, self._held)) >= GROUP_ROWS:
            self._flush()

    def _flush(self) -> None:
        if any(map(len, self._held)):
            self._writer.write_table(pa.Table.from_batches(self._held))
        self._held = []
