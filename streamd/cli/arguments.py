"""Argument types and the conventions that both programs follow."""

import argparse
import json
import logging
import math
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from streamd.errors import InputError


def numbers(text: str) -> tuple[float, ...]:
    try:
        values = tuple(float(part) for part in text.split(","))
    except ValueError:
        values = (math.nan,)
    if not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers separated by commas")
    return values


def point(text: str) -> tuple[float, ...]:
    values = numbers(text)
    if len(values) != 3:
        raise argparse.ArgumentTypeError(f"{text!r} is not X,Y,Z in millimetres")
    return values


def given_fields(record: type, arguments: argparse.Namespace) -> dict[str, Any]:
    """The arguments that were given and that name a field of this dataclass, which holds the defaults."""
    return {
        name: value for name, value in vars(arguments).items() if name in record.__annotations__ and value is not None
    }


def say(message: str) -> None:
    """Progress goes to standard error, so that standard output can be JSON alone."""
    print(message, file=sys.stderr, flush=True)


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record, allow_nan=False), flush=True)


def run(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Exit status: 0 done, 1 a check failed, 2 bad input."""
    arguments = parser.parse_args(argv)
    # The kernels have the cores. BLAS threads would only spin beside them, and must be limited before NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("streamd").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that scratch files and child processes are cleared.
    try:
        return int(arguments.run(arguments) or 0)
    except (InputError, OSError) as error:
        say(f"{parser.prog}: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
