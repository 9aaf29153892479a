"""Where things listen that have no authentication: on this host alone."""

import ipaddress
from urllib.parse import urlsplit

from streamd.errors import InputError


def host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port:
            return "127.0.0.1" if parts.hostname == "localhost" else parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"{address!r} is not an address and a port, such as 127.0.0.1:5550.")


def loopback_address(address: str, remedy: str = "") -> tuple[str, int]:
    host, port = host_and_port(address)
    try:
        if ipaddress.IPv4Address(host).is_loopback:
            return host, port
    except ValueError:
        pass
    raise InputError(f"Will not listen on {address!r}; give a loopback address, such as 127.0.0.1:{port}{remedy}.")


def in_use(what: str, error: Exception) -> InputError:
    cause = str(getattr(error, "strerror", None) or error).partition(" (")[0]
    return InputError(f"Cannot listen on {what} ({cause}); stop what uses it, or choose another.")
