"""Positions as UDP packets in KIM's layout: seven little-endian doubles and a beam-hold byte."""

import contextlib
import socket
import struct
from collections.abc import Iterable

from streamd.bridges.relay import Update
from streamd.wire.addresses import host_and_port

PACKET = struct.Struct("<7d?")  # x, y, z, three rotations, gantry, hold


def send_packets(updates: Iterable[Update], address: str) -> None:
    """A hold without a position repeats the last one, so that a follower which ignores the byte does not jump."""
    host, port = host_and_port(address)
    family, kind, _, _, destination = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    position_mm, gantry_deg = (0.0, 0.0, 0.0), 0.0
    with socket.socket(family, kind) as channel:
        for update in updates:
            if track := update.track:
                position_mm = track.target_iec_mm or position_mm
                gantry_deg = gantry_deg if track.gantry_deg is None else track.gantry_deg % 360
            with contextlib.suppress(OSError):  # The network may come back.
                channel.sendto(
                    PACKET.pack(*position_mm, 0, 0, 0, gantry_deg, update.hold_reason is not None), destination
                )
