"""HOST:PORT, read without asking the network anything."""

import ipaddress
import re
from typing import NamedTuple, Self

from tiercut.errors import InputError

_HOST_PORT = re.compile(r"(?:\[([0-9a-f:.]+(?:%[\w.-]+)?)\]|(\w[\w.-]{0,252})):([0-9]{1,5})", re.I | re.ASCII)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, lowest_port: int = 1) -> Self:
        match = _HOST_PORT.fullmatch(text) if isinstance(text, str) else None
        if not match or ".." in text or not lowest_port <= int(match[3]) <= 65_535:
            raise InputError(
                f"{text!r} is not an address. Write HOST:PORT with a port from {lowest_port} to 65535, "
                "as in 127.0.0.1:7401, workstation:7401 or [::1]:7401."
            )
        return cls((match[1] or match[2]).lower(), int(match[3]))

    @property
    def is_loopback(self) -> bool:
        """Other names do not count, since what they resolve to can change."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
