"""What an agent keeps across its restarts: typed values by key, in its outbox.

Changes wait here until the agent commits them with the records that they led to. So after
a crash, the saved state and the records agree. Keys and encodings are part of the outbox's format.
"""

from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")


@dataclass(frozen=True)
class Codec(Generic[T]):
    encode: Callable[[T], bytes]
    decode: Callable[[bytes], T]


def json_codec(kind: type[T]) -> Codec[T]:
    return Codec(msgspec.json.encode, msgspec.json.Decoder(kind).decode)


class SavedState:
    """Each key has one owner, which claims it once through `table` or `value`."""

    def __init__(self, stored: Mapping[str, bytes] = {}) -> None:
        self._unclaimed = dict(stored)
        self._changes: dict[str, bytes | None] = {}

    def table(
        self, prefix: str, codec: Codec[T], on_damage: Callable[[str, object], None] | None = None
    ) -> "SavedTable[T]":
        """The values whose keys start with `prefix`, by the rest of their keys.

        With `on_damage`, a value that cannot be decoded is deleted, and its key and error reported.
        """
        values = {}
        for key in [key for key in self._unclaimed if key.startswith(prefix)]:
            try:
                values[key.removeprefix(prefix)] = codec.decode(self._unclaimed.pop(key))
            except msgspec.DecodeError as error:
                if not on_damage:
                    raise
                on_damage(key.removeprefix(prefix), error)
                self._changes[key] = None
        return SavedTable(prefix, codec, values, self._changes)

    def value(self, key: str, codec: Codec[T]) -> "SavedValue[T]":
        values = {"": codec.decode(self._unclaimed.pop(key))} if key in self._unclaimed else {}
        return SavedValue(SavedTable(key, codec, values, self._changes))

    @property
    def changed(self) -> bool:
        return bool(self._changes)

    def take_changes(self) -> dict[str, bytes | None]:
        """The changes since the last call, for the outbox. None deletes a key."""
        changes = dict(self._changes)
        self._changes.clear()
        return changes


class SavedTable(Mapping[str, T]):
    def __init__(
        self, prefix: str, codec: Codec[T], values: dict[str, T], changes: dict[str, bytes | None]
    ) -> None:
        self._prefix, self._codec = prefix, codec
        self._values, self._changes = values, changes

    def __getitem__(self, key: str) -> T:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def keys(self) -> KeysView[str]:
        return self._values.keys()

    def items(self) -> ItemsView[str, T]:
        return self._values.items()

    def put(self, key: str, value: T | None) -> None:
        """None deletes the key. A value that was altered in place equals itself, so use `write`."""
        if value != self._values.get(key):
            self.write(key, value)

    def write(self, key: str, value: T | None) -> None:
        if value is None:
            del self._values[key]
        else:
            self._values[key] = value
        self._changes[self._prefix + key] = None if value is None else self._codec.encode(value)

    def replace(self, values: Mapping[str, T]) -> None:
        for key in self._values.keys() | values.keys():
            self.put(key, values.get(key))


class SavedValue(Generic[T]):
    def __init__(self, table: SavedTable[T]) -> None:
        self._table = table

    def get(self) -> T | None:
        return self._table.get("")

    def put(self, value: T | None) -> None:
        self._table.put("", value)
