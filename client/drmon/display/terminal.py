"""The commands' I/O: results go to standard output, and remarks to standard error."""

import io
import os
import re
import shutil
import sys
from collections.abc import Iterable

import click

from drmon.display.table import escape_controls
from drmon_bus.errors import FatalError
from drmon_schemas.codec import encode

# JSON allows DEL and the C1 controls unescaped, and terminals act on some of them.
_UNESCAPED_CONTROL = re.compile(rb"\x7f|\xc2[\x80-\x9f]")


def width() -> int | None:
    """The terminal's width, or None for a pipe or a file, whose output is never cut."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def has_unicode() -> bool:
    """Python writes UTF-8 even in the C locale, but then says so with its UTF-8 mode."""
    return sys.stdout.encoding.lower() == "utf-8" and not sys.flags.utf8_mode


def show(lines: Iterable[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    monochrome = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    click.echo("\n".join(lines), color=False if monochrome else None)


def show_json(value: object, *, indent: bool = True) -> None:
    text = encode(value, indent=indent)
    click.echo(_UNESCAPED_CONTROL.sub(lambda match: b"\\u%04x" % match[0][-1], text))


def show_bytes(data: bytes) -> None:
    click.echo(data, nl=False)


def remark(*lines: str) -> None:
    for line in lines:
        click.echo(escape_controls(line), err=True)


def file_error(file: str, problem: object) -> FatalError:
    name = "standard input" if file == "-" else click.format_filename(file)
    return FatalError(escape_controls(f"{name}: {problem}"))


def read_text(file: str, limit: int) -> str:
    """Up to `limit` characters of a file, or of `-`. Bytes that are not UTF-8 are replaced."""
    try:
        with click.open_file(file, encoding="utf-8-sig", errors="replace") as stream:
            return str(stream.read(limit))
    except OSError as error:
        raise file_error(file, error.strerror) from None
