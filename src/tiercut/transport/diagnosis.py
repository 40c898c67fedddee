"""Why a connection failed. gRPC reports a wrong key as it does a dead link, so we shake hands ourselves."""

import socket
import ssl

from tiercut.transport.address import Address
from tiercut.transport.identity import Identity

PATIENCE_S = 1.0
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"
_SAME_SET = "Give both sides their parts of the same set of keys"

# By OpenSSL's X509_V_ERR numbers.
_OTHER_AUTHORITY = f"its certificate comes from another authority than these keys. {_SAME_SET}"
_OTHER_HOST = "its certificate is not made out to {name}. Use the address that it names"
_DISTRUST = {
    **dict.fromkeys((2, 7, 18, 19, 20, 21), _OTHER_AUTHORITY),
    **dict.fromkeys((62, 64), _OTHER_HOST),
    9: "its certificate is not valid yet by this machine's clock. Set both clocks",
    10: "its certificate has expired. Make new keys",
    26: "its certificate is not a worker's. Give it the edge or cloud part of the keys",
}


def without_keys(address: Address) -> str | None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # trusts nobody, so any certificate raises
    try:
        _greet(address, context, address.host)
    except ssl.SSLCertVerificationError:
        return "it asks for a certificate, and this side has no keys. Pass the folder made by `tiercut keys`"
    except (OSError, UnicodeError):
        pass
    return None


def with_keys(address: Address, identity: Identity) -> str | None:
    name, context = identity.name_expected_of(address.host), identity.tls_context()
    try:
        # Twice, since a worker that dies at this moment hangs up too.
        if _greet(address, context, name) or _greet(address, context, name):
            return None
    except ssl.SSLCertVerificationError as error:
        cause = _DISTRUST.get(error.verify_code, f"its certificate is refused: {error.verify_message}")
        return cause.format(name=name)
    except ssl.SSLError as error:
        if error.reason == "WRONG_VERSION_NUMBER":
            return "it runs without keys, and this side has some. Start it with --keys"
        if "ALERT" not in (error.reason or ""):
            return None
    except (OSError, UnicodeError):
        return None
    return (
        f"it refuses the certificate in {identity.folder}: it trusts another authority, "
        f"or its clock is wrong. {_SAME_SET}"
    )


def _greet(address: Address, context: ssl.SSLContext, name: str) -> bool:
    """Whether the peer speaks after the handshake. Under TLS 1.3 it judges our certificate only then."""
    context.set_alpn_protocols(["h2"])
    with (
        socket.create_connection(address, PATIENCE_S) as plain,
        context.wrap_socket(plain, server_hostname=name) as secured,
    ):
        try:
            secured.sendall(_HTTP2_GREETING)
            return bool(secured.recv(1))
        except (ConnectionError, ssl.SSLEOFError):
            return False
