"""The floor of latency: a daemon that answers each frame without looking at its pixels."""

import argparse
import time

import msgpack
import zmq


def main() -> None:
    parser = argparse.ArgumentParser()
    for option in ("--frames", "--results", "--metrics"):
        parser.add_argument(option)
    arguments = parser.parse_args()
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
    frames, results = context.socket(zmq.PULL), context.socket(zmq.PUB)
    frames.bind(arguments.frames)
    results.bind(arguments.results)
    status = {"state": "ready", "beam_hold": True, "model_id": "", "estimator": "none", "published_unix_ns": 0}
    while True:
        if not frames.poll(100):
            results.send_multipart([b"status", msgpack.packb(status)])
            continue
        header = msgpack.unpackb(frames.recv_multipart(copy=False)[0].buffer)
        labels = {key: header[key] for key in ("v", "stream", "seq", "time_ns", "gantry_deg")}
        track = labels | {"state": "lost", "reason": "null", "published_unix_ns": time.time_ns()}
        results.send_multipart([b"track", msgpack.packb(track)])


if __name__ == "__main__":
    main()
