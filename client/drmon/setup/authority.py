"""The cluster's CA on the server, and the certificates that it has issued."""

from collections.abc import Collection
from pathlib import Path

from cryptography import x509

from drmon.setup import certificates, files
from drmon.setup.certificates import Identity, Key
from drmon.setup.files import ETC, PUBLIC, ROOT_ONLY, Permissions
from drmon.setup.installer import Installer
from drmon_bus.errors import FatalError

CA_FILE = ETC / "ca.pem"
#: Root's alone. Besides the key, it has each node's key and certificates in a folder for each role.
FOLDER = ETC / "ca"
KEY_FILE = FOLDER / "ca.key"
REVOKED_FILE = FOLDER / "revoked.pem"

_NO_KEY = f"the CA's key is not here; copy it to {KEY_FILE} and run this again"


class Authority:
    """The key may be absent: a CA that was made by hand is often kept off the cluster."""

    def __init__(self, trusted: list[x509.Certificate], key: Key | None) -> None:
        self.trusted, self.key = trusted, key
        self._own = next((ca for ca in trusted if key and certificates.has_key(ca, key)), None)
        if key and not self._own:
            raise FatalError(f"{KEY_FILE} is not the key of {CA_FILE}")

    @classmethod
    def load(cls) -> "Authority":
        """For a command that has to sign."""
        if not CA_FILE.exists():
            raise FatalError("no CA is here; run this on the server, after drmon setup server")
        if not (key := _read_key(KEY_FILE)):
            raise FatalError(f"run this on the server; if this is the server, {_NO_KEY}")
        return cls(_read_certificates(CA_FILE), key)

    @classmethod
    def establish(cls, installer: Installer, copy: Path, then: Collection[str]) -> "Authority":
        """Make the CA only if there is no trace of one. `copy` is the broker's copy of it."""
        files.make_folder(FOLDER, Permissions(0o700))
        installer.mend(FOLDER, Permissions(0o700))
        if not CA_FILE.exists() and (content := files.read(copy)):
            installer.put(CA_FILE, content, PUBLIC, then)
        key, trusted = _read_key(KEY_FILE), _read_certificates(CA_FILE)
        if key:
            installer.mend(KEY_FILE, ROOT_ONLY)
        elif not trusted:
            key = certificates.new_key()
            installer.put(KEY_FILE, certificates.key_pem(key), ROOT_ONLY)
        if key and (not trusted or _is_renewable(trusted, key)):
            if trusted:
                installer.note("the CA is renewed; make every bundle again, and join with it")
            trusted = [certificates.self_sign(key, trusted[0].subject if trusted else None)]
            installer.put(CA_FILE, certificates.pem(*trusted), PUBLIC, then)
        elif all(map(certificates.is_due, trusted)):
            installer.note(f"{CA_FILE} {_expiry(trusted[0])}, and cannot be renewed here")
        return cls(trusted, key)

    def provide(
        self,
        installer: Installer,
        stem: Path,
        identity: Identity,
        secret: Permissions,
        then: Collection[str] = (),
    ) -> None:
        """See that STEM.pem and STEM.key serve this identity, and every name that they did."""
        pem_file, key_file = stem.with_suffix(".pem"), stem.with_suffix(".key")
        old = next(iter(_read_certificates(pem_file)), None)
        key = _read_key(key_file)
        if key:
            installer.mend(key_file, secret, then)
        is_foreign = old and not self._vouches_for(old)
        is_admins = installer.is_admins(pem_file)
        flaw = _flaw(old, key, identity)
        if is_foreign and not is_admins:
            flaw = flaw or "is of an earlier CA"
        if not flaw:
            return
        if is_foreign and is_admins:
            installer.note(f"kept {pem_file}, which another CA signed, though it {flaw}")
        elif not self.key:
            installer.note(f"{pem_file} {flaw}, and {_NO_KEY}")
        else:
            if not key:
                key = certificates.new_key()
                installer.put(key_file, certificates.key_pem(key), secret, then)
            hosts = dict.fromkeys([*(certificates.hosts_of(old) if old else ()), *identity.hosts])
            wanted = identity._replace(hosts=tuple(hosts)) if identity.hosts else identity
            installer.put(pem_file, certificates.pem(self._sign(wanted, key)), PUBLIC, then)

    def issue(self, role: str, login: str, identity: Identity) -> tuple[bytes, bytes]:
        """A node's certificate and key: the same each time, until the certificate is due."""
        pem_file, key_file = issued_files(role, login)
        history, key = _read_certificates(pem_file), _read_key(key_file)
        if not key:
            key = certificates.new_key()
            files.write(key_file, certificates.key_pem(key), ROOT_ONLY)
        last = history[0] if history else None
        if not last or _flaw(last, key, identity) or not self._vouches_for(last):
            # The earlier ones stay valid, so they are kept for `revoke`.
            history.insert(0, self._sign(identity, key))
            files.write(pem_file, certificates.pem(*history), ROOT_ONLY)
        return certificates.pem(history[0]), certificates.key_pem(key)

    def revoke(self, installer: Installer, issued: Collection[tuple[Path, Path]]) -> None:
        """Put these certificates on the revocation list, and delete their keys."""
        assert self._own and self.key
        if not certificates.may_revoke(self._own):
            # As a CA made with keyUsage=keyCertSign alone.
            if not certificates.is_signed_by(self._own, [self._own]) or len(self.trusted) > 1:
                raise FatalError(f"the CA in {CA_FILE} may not sign a revocation list")
            self._own = certificates.self_sign(self.key, self._own.subject)
            self.trusted = [self._own]
            installer.put(CA_FILE, certificates.pem(self._own), PUBLIC)
        # The keys go first, so that after an interruption `issue` hands out nothing revoked.
        for _, key_file in issued:
            key_file.unlink(missing_ok=True)
        before = files.read(REVOKED_FILE)
        serials = certificates.revoked_serials(before, REVOKED_FILE) if before else set()
        serials |= {old.serial_number for file, _ in issued for old in _read_certificates(file)}
        listing = certificates.revocation_list(sorted(serials), self._own, self.key)
        files.write(REVOKED_FILE, certificates.pem(listing), ROOT_ONLY)

    def _vouches_for(self, certificate: x509.Certificate) -> bool:
        return certificates.is_signed_by(certificate, self.trusted)

    def _sign(self, identity: Identity, key: Key) -> x509.Certificate:
        assert self._own and self.key
        return certificates.sign(identity, key, self._own, self.key)


def issued_files(role: str, login: str) -> tuple[Path, Path]:
    return FOLDER / role / f"{login}.pem", FOLDER / role / f"{login}.key"


def issued_logins(role: str) -> list[str]:
    return sorted(file.stem for file in (FOLDER / role).glob("*.pem"))


def hosts_in(path: Path) -> list[str]:
    """The names that a certificate serves, without wildcards."""
    found = [host for own in _read_certificates(path)[:1] for host in certificates.hosts_of(own)]
    return [host for host in found if "*" not in host]


def _flaw(certificate: x509.Certificate | None, key: Key | None, identity: Identity) -> str | None:
    if not certificate:
        return "is missing"
    if not key or not certificates.has_key(certificate, key):
        return "lacks its key"
    if certificates.is_due(certificate):
        return _expiry(certificate)
    known = {host.lower() for host in certificates.hosts_of(certificate)}
    lacking = [host for host in identity.hosts if host not in known]
    return f"lacks the names {', '.join(lacking)}" if lacking else None


def _expiry(certificate: x509.Certificate) -> str:
    return f"is valid only until {certificate.not_valid_after_utc:%Y-%m-%d}"


def _is_renewable(trusted: list[x509.Certificate], key: Key) -> bool:
    ca, *others = trusted
    is_root = not others and certificates.is_signed_by(ca, [ca])
    return is_root and certificates.has_key(ca, key) and certificates.is_due(ca)


def _read_key(path: Path) -> Key | None:
    return certificates.load_key(content, path) if (content := files.read(path)) else None


def _read_certificates(path: Path) -> list[x509.Certificate]:
    return certificates.load_certificates(content, path) if (content := files.read(path)) else []
