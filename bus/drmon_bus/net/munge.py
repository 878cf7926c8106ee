"""Credentials that name a user to any host of a cluster, from the site's own libmunge."""

import ctypes
import functools

#: Other services of the cluster take no credential with this payload, and drmon takes no other.
PAYLOAD = b"drmon HTTP login"


class MungeError(Exception):
    pass


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libmunge.so.2")
    except OSError:
        raise MungeError("munge is not installed") from None
    library.munge_strerror.restype = ctypes.c_char_p
    return library


def _check(status: int) -> None:
    if status:
        raise MungeError(_library().munge_strerror(status).decode().lower())


def credential() -> str:
    """It names this process's user, once, within five minutes."""
    library, made = _library(), ctypes.c_char_p()
    try:
        _check(library.munge_encode(ctypes.byref(made), None, PAYLOAD, len(PAYLOAD)))
        return (made.value or b"").decode()
    finally:
        library.free(made)


def uid_in(text: bytes) -> int:
    """It blocks until munged answers."""
    library, payload, size, uid = _library(), ctypes.c_void_p(), ctypes.c_int(), ctypes.c_uint()
    try:
        _check(library.munge_decode(text, None, *map(ctypes.byref, (payload, size, uid)), None))
        if not payload or ctypes.string_at(payload, size.value) != PAYLOAD:
            raise MungeError("it was made for another service")
        return uid.value
    finally:
        library.free(payload)
