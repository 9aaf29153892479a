"""Print each position, and a hold whenever there is none that is fresh: python receive.py ENDPOINT."""

import sys
import time

import msgpack
import zmq

socket = zmq.Context().socket(zmq.SUB)
socket.subscribe(b"track")
socket.connect(sys.argv[1])
left_ms = 0.0
while True:
    if socket.poll(int(left_ms) if left_ms > 0 else 100):
        track = msgpack.unpackb(socket.recv_multipart()[1])
        left_ms = track["valid_for_ms"] - abs(time.time_ns() - track["published_unix_ns"]) / 1e6
        if left_ms > 0 and not track["beam_hold"]:
            print("beam on", *track["target_iec_mm"], flush=True)
            continue
    left_ms = 0.0
    print("hold", flush=True)
