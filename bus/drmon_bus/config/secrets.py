"""Reads passwords, tokens and keys from files. No message here repeats what a file holds."""

import os
import ssl
from pathlib import Path

from drmon_bus.errors import FatalError


def read_secret(path: str, flag: str) -> str:
    """The file's one line, stripped. `flag` is the option to name in an error."""
    try:
        text = Path(os.path.expanduser(path)).read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise FatalError(f"{flag}: cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FatalError(f"{flag}: {path} is not UTF-8 text; save it as UTF-8") from None
    if not text or not text.isprintable():
        raise FatalError(f"{flag}: {path} must hold one line of text and nothing else")
    return text


def trusting(ca_file: str, flag: str) -> ssl.SSLContext:
    """A client's TLS context that trusts `ca_file`, or the system's CAs if that is empty."""
    try:
        return ssl.create_default_context(cafile=os.path.expanduser(ca_file) or None)
    except ssl.SSLError:
        raise FatalError(f"{flag}: {ca_file} holds no certificate in PEM form") from None
    except OSError as error:
        raise FatalError(f"{flag}: cannot read {ca_file}: {error.strerror}") from None


def load_identity(context: ssl.SSLContext, cert_file: str, key_file: str, flag: str) -> None:
    """Load a certificate and its key. With no `key_file`, the key is in `cert_file`."""
    files = " and ".join(filter(None, (cert_file, key_file)))
    try:
        # The empty password keeps OpenSSL from prompting on the terminal for an encrypted key.
        context.load_cert_chain(
            os.path.expanduser(cert_file), os.path.expanduser(key_file) or None, password=""
        )
    except ssl.SSLError:
        raise FatalError(
            f"{flag}: {files} must hold a certificate and its own key, in PEM form "
            "and with no passphrase"
        ) from None
    except OSError as error:
        raise FatalError(f"{flag}: cannot read {files}: {error.strerror}") from None
