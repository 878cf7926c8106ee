"""Turns a settings class into a command's flags."""

import functools
import typing
from collections.abc import Callable, Mapping
from typing import Any

import click
import msgspec

from drmon_bus.config.loading import load
from drmon_bus.config.settings import Settings

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
_PATHS = click.Path().shell_complete


def with_settings(kind: type[Settings]) -> Decorator:
    """Add a flag for each setting, and pass the loaded settings as the first argument."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def loaded(flags: Mapping[str, Any], config: str | None, **options: Any) -> None:
            command(load(kind, flags, config), **options)

        return with_flags(kind)(loaded)

    return decorate


def with_flags(kind: type[Settings]) -> Decorator:
    """Add a flag for each setting, and pass the flags and --config's file without loading them."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def gathered(config: str | None, **options: Any) -> None:
            flags = {name: options.pop(name) for name in kind.__struct_fields__}
            flags |= {k: ",".join(v) if v else None for k, v in flags.items() if type(v) is tuple}
            command(flags, config, **options)

        decorated: Callable[..., None] = click.option(
            "--config",
            metavar="FILE",
            shell_complete=_PATHS,
            help="The settings file, if not the usual drmon.toml.",
        )(gathered)
        for field in reversed(msgspec.structs.fields(kind)):
            meta = typing.get_args(field.type)[1]
            many = isinstance(field.default, tuple)
            usual = ",".join(field.default) if many else field.default
            default = f"  [default: {'true' if usual is True else usual}]" if usual else ""
            decorated = click.option(
                f"--{field.name.replace('_', '-')}",
                metavar=meta.extra["metavar"],
                multiple=many,
                shell_complete=_PATHS if meta.extra["metavar"] in ("FILE", "DIR") else None,
                help=meta.description + default,
            )(decorated)
        return decorated

    return decorate
