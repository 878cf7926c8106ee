"""Finds the parts of a released value that are now missing or changed. Additions are ignored."""

import enum

import msgspec

MISSING = "(missing)"


def losses(old, new, path=""):
    """Each (path, old value, new value) where `new` lacks or has changed a part of `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from losses(value, new.get(key, MISSING), f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, tuple):
        # A record that is stored as an array may gain fields at its end.
        yield from losses(old, list(new[: len(old)]), path)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, f"{path}.{index}")
    elif (set(old) if isinstance(new, set | frozenset) else old) != new:
        yield path, old, new


def spelt_out(value):
    """The value as JSON builtins, including the fields that its type omits at their defaults."""
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__
        values = map(spelt_out, msgspec.structs.astuple(value))
        if config.array_like:
            return tuple(values)
        tag = {config.tag_field: config.tag} if config.tag_field else {}
        return tag | dict(zip(value.__struct_encode_fields__, values, strict=True))
    if isinstance(value, dict):
        return {str(spelt_out(key)): spelt_out(each) for key, each in value.items()}
    if isinstance(value, set | frozenset):
        return set(map(spelt_out, value))
    if isinstance(value, list | tuple):
        return list(map(spelt_out, value))
    return value.value if isinstance(value, enum.Enum) else msgspec.to_builtins(value)
