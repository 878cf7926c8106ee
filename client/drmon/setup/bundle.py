"""A node's bundle: a tar file with its role, its cluster's addresses and its certificates."""

import hashlib
import io
import tarfile
from datetime import UTC, datetime
from enum import StrEnum

import msgspec

from drmon.setup import certificates
from drmon.setup.settings import Cluster
from drmon_bus.errors import FatalError

MAX_SIZE = 8 * 2**20
FORMAT = 1

_MANIFEST, _SUMS = "bundle.json", "SHA256SUMS"


class Role(StrEnum):
    COMPUTE = "compute"
    SCHEDULER = "scheduler"
    LOGIN = "login"
    NATS = "nats"


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    format: int
    role: Role
    name: str
    cluster: Cluster
    #: For a NATS node: all the NATS nodes, and the compute nodes' logins.
    peers: tuple[str, ...] = ()
    logins: tuple[str, ...] = ()


class Bundle(msgspec.Struct, frozen=True):
    manifest: Manifest
    ca: bytes
    #: A login host's bundle has no certificate and no key.
    certificate: bytes = b""
    key: bytes = b""


def pack(bundle: Bundle) -> bytes:
    """The same bundle always gives the same bytes."""
    members = {
        _MANIFEST: msgspec.json.format(msgspec.json.encode(bundle.manifest)) + b"\n",
        "ca.pem": bundle.ca,
        **({"node.pem": bundle.certificate, "node.key": bundle.key} if bundle.key else {}),
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in (*members.items(), (_SUMS, _sums(members))):
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o600
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def unpack(packed: bytes, origin: str) -> Bundle:
    """Read a bundle in memory. Nothing is extracted, so no name in it is used as a path."""
    damaged = FatalError(f"{origin} is damaged, or is no bundle of drmon setup node; copy it again")
    if len(packed) > MAX_SIZE:
        raise damaged
    try:
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
            members = {e.name: packed[e.offset_data : e.offset_data + e.size] for e in archive}
        if members.pop(_SUMS) != _sums(members):
            raise damaged
        if msgspec.json.decode(members[_MANIFEST], type=dict)["format"] != FORMAT:
            raise FatalError(f"{origin} is from another release of drmon; upgrade this machine")
        manifest = msgspec.json.decode(members[_MANIFEST], type=Manifest)
        login = () if manifest.role is Role.LOGIN else (members["node.pem"], members["node.key"])
        return Bundle(manifest, members["ca.pem"], *login)
    except (tarfile.TarError, KeyError, ValueError, msgspec.DecodeError):
        raise damaged from None


def check_certificates(bundle: Bundle, origin: str) -> None:
    trusted = certificates.load_certificates(bundle.ca, origin)
    if not bundle.key:
        return
    own = certificates.load_certificates(bundle.certificate, origin)[0]
    key = certificates.load_key(bundle.key, origin)
    if not (certificates.is_signed_by(own, trusted) and certificates.has_key(own, key)):
        raise FatalError(f"the certificates and the key in {origin} do not belong together")
    if own.not_valid_after_utc < datetime.now(UTC):
        raise FatalError(f"{origin} has expired; make it again with drmon setup node")


def _sums(members: dict[str, bytes]) -> bytes:
    lines = (f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in sorted(members))
    return "".join(lines).encode(errors="replace")
