"""Columns of values: numpy arrays in memory, and zstd frames in the store."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

#: NaN stands for unknown.
Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

#: Level 9 makes bundles 15% smaller than level 3, in four times the CPU time.
QUICK, TIGHT = 3, 9
_CODE = np.dtype("<u4")
_dump = msgspec.json.Encoder().encode
_load = msgspec.json.Decoder().decode


class _Zstd(threading.local):
    """A context serves one thread, and making one costs more than a small frame."""

    def __init__(self) -> None:
        self.compressors = {
            level: zstandard.ZstdCompressor(level, write_checksum=True) for level in (QUICK, TIGHT)
        }
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = _Zstd()


def compress(data: bytes, level: int = QUICK) -> bytes:
    return _zstd.compressors[level].compress(data)


def decompress(frame: bytes) -> bytes:
    try:
        return _zstd.decompressor.decompress(frame)
    except zstandard.ZstdError as error:
        raise msgspec.DecodeError(str(error)) from None


def pack(values: NDArray[Any]) -> bytes:
    """All first bytes, then all second bytes and so on, since those are alike."""
    planes = values.view(np.uint8).reshape(len(values), values.itemsize).T
    stream = _zstd.compressors[QUICK].compressobj(values.nbytes)
    parts: list[bytes] = []
    for plane in planes:
        parts += stream.compress(plane.tobytes()), stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    return b"".join([*parts, stream.flush()])


def unpack(frame: bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    data = decompress(frame)
    count = len(data) // dtype.itemsize
    values, zeros = np.zeros((count, dtype.itemsize), np.uint8), bytes(count)
    for index in range(dtype.itemsize):
        # Whole numbers leave most bytes of a float at zero.
        if not data.startswith(zeros, index * count):
            values[:, index] = np.frombuffer(data, np.uint8, count, index * count)
    return values.view(dtype).reshape(-1)


class Texts:
    """A column of texts: the distinct ones, and each row's place among those."""

    def __init__(self, words: bytes, codes: Callable[[], NDArray[Any]]) -> None:
        """`words` is the JSON of the distinct values. A test that fails on it decodes nothing."""
        self._words, self._codes = words, codes

    @classmethod
    def of(cls, values: Iterable[str | None]) -> "Texts":
        places: dict[str | None, int] = {}
        codes = np.array([places.setdefault(value, len(places)) for value in values], _CODE)
        return cls(_dump(list(places)), lambda: codes)

    @classmethod
    def unpacked(cls, words: bytes, codes: bytes) -> "Texts":
        return cls(decompress(words), lambda: unpack(codes, _CODE))

    def packed(self) -> tuple[bytes, bytes]:
        return compress(self._words), pack(self.codes.astype(_CODE))

    @cached_property
    def words(self) -> list[Any]:
        found: list[Any] = _load(self._words)
        return found

    @cached_property
    def codes(self) -> Indices:
        return self._codes().astype(np.intp)

    def tolist(self) -> list[Any]:
        return list(map(self.words.__getitem__, self.codes.tolist()))

    def hashes(self) -> NDArray[np.int64]:
        return np.fromiter(map(hash, self.words), np.int64, len(self.words))[self.codes]

    def among(self, wanted: Sequence[str]) -> Mask | None:
        """The rows with one of these values; None if there are none."""
        present = {value for value in wanted if _dump(value) in self._words}
        return self.where(present.__contains__) if present else None

    def containing(self, part: str, test: Callable[[str], bool] | None = None) -> Mask | None:
        """The rows that hold this casefolded text in any case, and pass the test."""
        if _dump(part)[1:-1].decode() not in self._words.decode().casefold():
            return None
        return self.where(lambda w: bool(w and part in w.casefold() and (not test or test(w))))

    def where(self, test: Callable[[Any], bool]) -> Mask | None:
        hits = np.fromiter(map(test, self.words), np.bool_, len(self.words))
        return hits[self.codes] if hits.any() else None
