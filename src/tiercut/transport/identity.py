"""One machine's keys: the authority that it trusts, its own certificate and its private key."""

import ssl
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn, Self

from tiercut.errors import InputError
from tiercut.files.disk import read_bytes

if TYPE_CHECKING:
    from cryptography import x509

# The names of a Kubernetes TLS secret, so that one can be mounted as it is.
AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE = "ca.crt", "tls.crt", "tls.key"
ORGANIZATION = "tiercut private authority"
# Our certificates name the role instead of a host, and so survive a change of address.
WORKER_NAME = "worker.tiercut.invalid"
MAX_MB = 1


class Identity(NamedTuple):
    folder: Path
    authority: bytes
    certificate: bytes
    key: bytes

    @classmethod
    def load(cls, keys: Path, part: str) -> Self:
        """`keys` is one machine's folder, or a whole set, of which `part` is then taken."""
        folder = keys if (keys / CERTIFICATE_FILE).exists() or not (keys / part).is_dir() else keys / part
        names = (AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE)
        if missing := [name for name in names if not (folder / name).exists()]:
            cause = f"lacks {' and '.join(missing)}" if folder.is_dir() else "is not a folder"
            raise InputError(
                f"Keys: {folder} {cause}. Name a folder made by `tiercut keys`, this machine's part of one, "
                f"or a folder with your own {', '.join(names)}."
            )
        identity = cls(folder, *(read_bytes(folder / name, MAX_MB) for name in names))
        identity.tls_context()
        return identity

    def __repr__(self) -> str:
        return f"Identity({self.folder})"  # keeps the key out of tracebacks and logs

    def tls_context(self) -> ssl.SSLContext:
        """OpenSSL says what is wrong with a file, where gRPC would only fail to connect."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority, certificate, key = (self.folder / n for n in (AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE))
        try:
            context.load_verify_locations(authority)
        except OSError:
            raise InputError(f"Keys: {authority} is not a certificate in PEM form. Copy it again.") from None
        try:
            context.load_cert_chain(certificate, key, password=self._refuse_password)
        except OSError:
            raise InputError(
                f"Keys: {certificate} and {key} are not a certificate and its private key in PEM form. "
                "Copy both again from the same folder."
            ) from None
        return context

    def name_expected_of(self, host: str) -> str:
        """Under a user's own authority, a worker's certificate names its host, as usual."""
        return WORKER_NAME if ORGANIZATION in self._parse(self.authority).subject.rfc4514_string() else host

    def problem(self, serving: bool) -> str | None:
        """Why every peer would refuse this certificate."""
        certificate, path = self._parse(self.certificate), self.folder / CERTIFICATE_FILE
        now, expiry = datetime.now(UTC), certificate.not_valid_after_utc
        if expiry < now:
            return f"the certificate {path} expired on {expiry:%Y-%m-%d}. Make new keys"
        if certificate.not_valid_before_utc > now:
            return f"the certificate {path} is not valid yet by this machine's clock ({now:%Y-%m-%d}). Set it"
        if not _allows(certificate, serving):
            use, part = ("serve", "edge or cloud") if serving else ("connect to a worker", "device or edge")
            return f"the certificate {path} is not allowed to {use}. Use the {part} part of the keys"
        return None

    def _parse(self, pem: bytes) -> "x509.Certificate":
        from cryptography import x509

        try:
            return x509.load_pem_x509_certificates(pem)[0]
        except ValueError as error:
            raise InputError(f"Keys: a certificate in {self.folder} cannot be read: {error}.") from None

    def _refuse_password(self) -> NoReturn:
        raise InputError(
            f"Keys: {self.folder / KEY_FILE} has a passphrase, which gRPC cannot use. "
            "Remove it with `openssl pkey`."
        )


def _allows(certificate: "x509.Certificate", serving: bool) -> bool:
    from cryptography import x509

    needed = x509.OID_SERVER_AUTH if serving else x509.OID_CLIENT_AUTH
    values = (extension.value for extension in certificate.extensions)
    return all(needed in uses for uses in values if isinstance(uses, x509.ExtendedKeyUsage))
