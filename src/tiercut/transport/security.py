"""Who may talk to whom: mutual TLS, and plaintext only on loopback or by explicit wish."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiercut.errors import InputError, WorkerError
from tiercut.files.disk import PathLike
from tiercut.transport.address import Address

if TYPE_CHECKING:
    import grpc

    from tiercut.transport.identity import Identity

# gRPC would print a line for each failed handshake; `diagnose` says it once, in words.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")


class Security:
    """Keys are read for each new connection, so renewed ones take effect without a restart."""

    def __init__(self, keys: PathLike | None = None, plaintext: bool = False) -> None:
        if keys is not None and not isinstance(keys, str | os.PathLike):
            raise InputError(f"keys must be the path of a folder, not {type(keys).__name__}.")
        if not isinstance(plaintext, bool):
            raise InputError(f"plaintext must be True or False, not {plaintext!r}.")
        if keys is not None and plaintext:
            raise InputError("Keys and plaintext exclude each other. Choose one.")
        self.keys = None if keys is None else Path(os.path.expanduser(keys)).absolute()  # noqa: PTH111
        self.plaintext = plaintext
        self._last_read: dict[str, Identity] = {}

    def check_target(self, address: str) -> None:
        """Refuse what could never work, or would leak. This sends nothing."""
        self._guard(Address.parse(address))
        self._identity("device")

    def channel(self, address: str, options: list[tuple[str, Any]]) -> "grpc.Channel":
        import grpc

        target = self._guard(Address.parse(address))
        uri = f"dns:///{str(target).replace('%', '%25')}"  # or a host named `unix` would be read as a scheme
        if not (identity := self._identity("device")):
            return grpc.insecure_channel(uri, options)
        if (name := identity.name_expected_of(target.host)) != target.host:
            options = [*options, ("grpc.ssl_target_name_override", name)]
        credentials = grpc.ssl_channel_credentials(identity.authority, identity.key, identity.certificate)
        return grpc.secure_channel(uri, credentials, options)

    def listen(self, server: "grpc.Server", address: str) -> str:
        """Returns the address that was bound. Port 0 picks a free one."""
        place = self._guard(Address.parse(address, lowest_port=0))
        if place.host == "localhost":  # gRPC would settle for ::1 if another worker held 127.0.0.1
            place = place._replace(host="127.0.0.1")
        try:
            if identity := self._identity("edge"):
                port = server.add_secure_port(str(place), self._server_credentials(identity))
            else:
                port = server.add_insecure_port(str(place))
        except RuntimeError:
            raise WorkerError(
                f"Cannot listen on {place}: the port is in use, or the address is not this machine's. "
                "Choose another with --listen."
            ) from None
        return str(place._replace(port=port))

    def diagnose(self, address: str) -> str | None:
        """After a failed connection: what is wrong with the keys, or None if the worker is merely away."""
        from tiercut.transport import diagnosis

        target = self._guard(Address.parse(address))
        try:
            if identity := self._identity("device"):
                return identity.problem(serving=False) or diagnosis.with_keys(target, identity)
        except InputError as error:
            return str(error)
        return diagnosis.without_keys(target)

    def _guard(self, address: Address) -> Address:
        if self.keys is None and not self.plaintext and not address.is_loopback:
            raise InputError(
                f"{address} is beyond loopback, so it needs keys. Make them with `tiercut keys DIR` and pass "
                "--keys DIR (keys= in Python). Behind a service mesh that encrypts, pass --plaintext "
                "(plaintext=True)."
            )
        return address

    def _identity(self, part: str) -> "Identity | None":
        if self.keys is None:
            return None
        from tiercut.transport.identity import Identity

        try:
            self._last_read[part] = Identity.load(self.keys, part)
        except InputError:
            if part not in self._last_read:  # otherwise the files are just being replaced
                raise
        return self._last_read[part]

    def _server_credentials(self, first: "Identity") -> "grpc.ServerCredentials":
        import grpc

        if problem := first.problem(serving=True):
            raise InputError(f"Cannot serve: {problem}.")

        def current() -> "grpc.ServerCertificateConfiguration":
            _, authority, certificate, key = self._identity("edge") or first
            return grpc.ssl_server_certificate_configuration([(key, certificate)], authority)

        return grpc.dynamic_ssl_server_credentials(current(), current, require_client_authentication=True)
