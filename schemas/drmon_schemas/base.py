"""The base of every record, and the checked scalar types that fields are made of."""

from typing import Annotated

from msgspec import Meta, Struct

MAX_COUNT = 2**62

Name = Annotated[str, Meta(min_length=1, max_length=255)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Whole = Annotated[int, Meta(ge=-MAX_COUNT, le=MAX_COUNT)]
Positive = Annotated[int, Meta(ge=1, le=2**31)]
Slots = Annotated[int, Meta(ge=0, le=2**31)]
Bytes = Annotated[int, Meta(ge=0, le=MAX_COUNT, description="bytes")]
Seconds = Annotated[float, Meta(ge=0, le=1e15, description="seconds")]
Instant = Annotated[float, Meta(ge=0, le=2e11, description="Unix seconds")]
Load = Annotated[float, Meta(ge=0, description="one-minute load average")]
Floors = Annotated[
    tuple[Name, ...],
    Meta(max_length=32, description="keys of the figures beside it that are only lower bounds"),
]
TaskIds = Annotated[
    str,
    Meta(
        pattern=r"^(\d+(-\d+(:\d+)?)?(,\d+(-\d+(:\d+)?)?)*)?$",
        description="numbers of an array's tasks, such as 3,7-9,20-40:2",
    ),
]

Scalar = str | bool | Whole | float | None
Value = Scalar | list[Scalar] | dict[str, Scalar]


class Record(Struct, rename="camel", gc=False):
    """Keys are camelCase, unknown values are null, and readers ignore unknown keys.

    Records are treated as immutable: change one with `msgspec.structs.replace`. They never form
    a cycle, so the garbage collector need not track them.
    """
