"""Send one frame: python send.py ENDPOINT FRAME.raw GANTRY_DEG, for 768×1024 little-endian uint16."""

import sys
import time
import uuid
from pathlib import Path

import msgpack
import zmq

with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
    socket.immediate = 1  # Never queue a frame for a tracker that is not there.
    socket.sndhwm, socket.sndtimeo, socket.linger = 2, 2000, 2000
    socket.connect(sys.argv[1])
    header = {"v": 1, "stream": uuid.uuid4().hex, "seq": 0, "gantry_deg": float(sys.argv[3])}
    header |= {"time_ns": time.time_ns(), "sent_unix_ns": time.time_ns(), "shape": [768, 1024], "dtype": "uint16"}
    socket.send_multipart([msgpack.packb(header), Path(sys.argv[2]).read_bytes()])
