"""The `streamd` program."""

import argparse
from collections.abc import Sequence

from streamd.cli import (
    bridge,
    compile,
    console,
    csv,
    evaluate,
    export,
    geometry,
    inspect,
    keys,
    portal,
    replay,
    report,
    serve,
    track,
    train,
)
from streamd.cli.arguments import add_commands, run


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="streamd", description="Track a lung tumour in kV frames. Research software, not a medical device."
    )
    add_commands(
        parser,
        train,
        inspect,
        evaluate,
        serve,
        track,
        replay,
        csv,
        report,
        console,
        export,
        portal,
        bridge,
        geometry,
        keys,
        compile,
    )
    return run(parser, argv)
