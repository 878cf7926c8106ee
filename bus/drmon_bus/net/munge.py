"""MUNGE credentials, which prove a user's identity across a cluster. Uses the site's libmunge."""

import ctypes
import functools

#: Keeps drmon's credentials apart from Slurm's and others': neither side accepts the other's.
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
    """A credential for this process's user. It is valid once, for five minutes."""
    library, encoded = _library(), ctypes.c_char_p()
    try:
        _check(library.munge_encode(ctypes.byref(encoded), None, PAYLOAD, len(PAYLOAD)))
        return (encoded.value or b"").decode()
    finally:
        library.free(encoded)


def uid_in(text: bytes) -> int:
    """Verify a credential and return its user's id. Blocks until munged answers."""
    library, payload, size, uid = _library(), ctypes.c_void_p(), ctypes.c_int(), ctypes.c_uint()
    try:
        _check(library.munge_decode(text, None, *map(ctypes.byref, (payload, size, uid)), None))
        if not payload or ctypes.string_at(payload, size.value) != PAYLOAD:
            raise MungeError("it was made for another service")
        return uid.value
    finally:
        library.free(payload)
