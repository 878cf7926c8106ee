"""Loads settings. A flag beats a `DRMON_*` variable, which beats `drmon.toml`."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from drmon_bus.config.settings import PARSERS, SECTIONS, Settings
from drmon_bus.errors import FatalError

S = TypeVar("S", bound=Settings)

#: By setting: its value, and the flag, variable or file that gave the value.
_Given = dict[str, tuple[Any, str]]
#: A user's words for the types that msgspec's errors name.
_TYPE_NAMES = {
    "bool": "true or false",
    "float": "a number",
    "int": "a whole number",
    "str": "text",
    "array": "a list of names",
}


def load(kind: type[S], flags: Mapping[str, Any], config: str | None = None) -> S:
    """Merge the sources. `flags` has None for a flag that was not given."""
    types = {field.name: field.type for field in msgspec.structs.fields(kind)}
    given = _from_file(path, kind.section) if (path := find_file(config)) else {}
    for name in types:
        variable = f"DRMON_{name.upper()}"
        if os.environ.get(variable):
            given[name] = os.environ[variable], variable
        if flags.get(name) is not None:
            given[name] = flags[name], f"--{name.replace('_', '-')}"
    return kind(**{key: _check(key, types[key], *given[key]) for key in given if key in types})


def _check(name: str, expected: Any, value: Any, origin: str) -> Any:
    try:
        # Pass a bare number on as text, so that the setting's parser can say what is missing.
        if name in PARSERS and type(value) in (int, float):
            value = str(value)
        if isinstance(value, str):
            value = value.strip()
            value.encode()
            # msgspec reads numbers as JSON does, which has no ".5".
            if get_args(expected)[0] is float and value.startswith("."):
                value = f"0{value}"
            elif get_origin(get_args(expected)[0]) is tuple:
                value = value.replace(",", " ").split()
        checked = msgspec.convert(value, expected, strict=False)
        if name in PARSERS:
            PARSERS[name](checked)
    except msgspec.ValidationError as error:
        message = str(error).replace("Expected", "expected").partition(", got")[0]
        for word, plain in _TYPE_NAMES.items():
            message = message.replace(f"`{word}`", plain)
        form = get_args(expected)[1].extra["metavar"]
        hint = f", as {form}" if "=" in form else ""
        raise FatalError(f"{origin}: {value!r} will not do: {message}{hint}") from None
    except ValueError as error:
        raise FatalError(f"{origin}: {error}") from None
    return checked


def find_file(config: str | None) -> Path | None:
    if named := config or os.environ.get("DRMON_CONFIG"):
        return Path(named)
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    places = ("drmon.toml", f"{home}/drmon/drmon.toml", "/etc/drmon/drmon.toml")
    # Another user's drmon.toml could name this user's token or key file, and a server of its own to
    # send the secret to.
    if os.path.isfile(places[0]) and os.lstat(places[0]).st_uid not in (0, os.geteuid()):
        raise FatalError(
            "drmon.toml here is another user's; to use it anyway, name it with --config"
        )
    return next((Path(place) for place in places if os.path.isfile(place)), None)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FatalError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FatalError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise FatalError(f"{path} is not valid TOML: {error}") from None


def _from_file(path: Path, section: str) -> _Given:
    """The top-level keys, then those of `section`. All sections are checked for unknown keys."""
    document = read_toml(path)
    tables = {key: value for key, value in document.items() if isinstance(value, dict)}
    shared = {key: value for key, value in document.items() if key not in tables}
    everything = {name for kind in SECTIONS.values() for name in kind.__struct_fields__}
    given = _known_keys(shared, everything, f"{path}:")
    for name, table in tables.items():
        if name not in SECTIONS:
            raise FatalError(f"{path}: unknown section [{name}]; there are {', '.join(SECTIONS)}")
        own = _known_keys(table, SECTIONS[name].__struct_fields__, f"{path}: [{name}]")
        if name == section:
            given |= own
    return given


def _known_keys(table: Mapping[str, Any], known: Iterable[str], place: str) -> _Given:
    given = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in known:
            import difflib

            close = difflib.get_close_matches(name.lower(), list(known), n=1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise FatalError(f"{place} unknown setting {key!r}{hint}")
        given[name] = value, f"{place} {key}"
    return given
