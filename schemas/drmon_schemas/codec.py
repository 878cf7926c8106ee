"""JSON in and out: orjson does the text, msgspec the checking."""

from typing import Any, TypeVar, cast, get_args

import msgspec
import orjson

from drmon_schemas.delivery import Sample
from drmon_schemas.reports import Report

T = TypeVar("T")

_SAMPLES = msgspec.json.Decoder(Sample)
_REPORTS = {kind.__name__: kind for kind in get_args(Report)}


class InvalidMessageError(ValueError):
    """Not JSON, or not of the expected type."""


def encode(value: object, *, indent: bool = False) -> bytes:
    """Encode a record, or lists and dicts of records."""
    return orjson.dumps(msgspec.to_builtins(value), option=orjson.OPT_INDENT_2 if indent else 0)


def decode(payload: bytes, kind: type[T]) -> T:
    try:
        return msgspec.convert(orjson.loads(payload), kind)
    except (orjson.JSONDecodeError, msgspec.ValidationError) as error:
        raise InvalidMessageError(str(error)) from None


def encode_sample(sample: Sample) -> bytes:
    """Encode in one step, which spares a host agent the time and memory for a copy of each task."""
    return msgspec.json.encode(sample)


def decode_sample(payload: bytes) -> Sample:
    """Parse and check in one step, for half the CPU: a daemon reads 1,000 samples a second."""
    try:
        return _SAMPLES.decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidMessageError(str(error)) from None


def check_report(raw: Any) -> Report:
    """Check one item of a batch's `records`."""
    # Look the type up by its tag here, since msgspec would analyse the union again on each call.
    tag = raw.get("type") if isinstance(raw, dict) else None
    kind = _REPORTS.get(tag, Report) if isinstance(tag, str) else Report
    try:
        return cast(Report, msgspec.convert(raw, kind))
    except msgspec.ValidationError as error:
        raise InvalidMessageError(str(error)) from None
