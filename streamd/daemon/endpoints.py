"""Where a daemon may listen. Messages are neither encrypted nor authenticated, so only on this host."""

import ipaddress
from pathlib import Path
from urllib.parse import urlsplit

import zmq

from streamd.errors import InputError


def loopback_address(host_and_port: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{host_and_port}")
        host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname or ""
        if parts.port is not None and ipaddress.IPv4Address(host).is_loopback:
            return host, parts.port
    except ValueError:
        pass
    raise InputError(
        f"Will not listen on {host_and_port!r}; give a loopback address and a port, such as 127.0.0.1:5550."
    )


def bind(socket: zmq.Socket[bytes], endpoint: str) -> None:
    transport, _, address = endpoint.partition("://")
    if transport == "tcp":
        host, port = loopback_address(address)
        endpoint = f"tcp://{host}:{port}"
    elif transport != "ipc":
        raise InputError(f"Cannot listen on {endpoint!r}; write it as tcp://127.0.0.1:PORT or ipc://PATH.")
    elif Path(address).exists() and not Path(address).is_socket():
        raise InputError(f"Listening on {endpoint} would replace the file there; choose another path.")
    try:
        socket.bind(endpoint)
    except zmq.ZMQError as error:
        raise InputError(
            f"Cannot listen on {endpoint} ({error.strerror}); stop what uses it, or choose another."
        ) from error
