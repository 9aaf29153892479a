"""The `streamd` program."""

import argparse
from collections.abc import Sequence

from streamd.cli import evaluate, export, inspect, serve, train
from streamd.cli.arguments import run


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="streamd", description="Track a lung tumour in kV frames. Research software, not a medical device."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (train, inspect, evaluate, serve, export):
        subparser = commands.add_parser(
            command.__name__.rpartition(".")[2], help=command.__doc__, description=command.__doc__
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return run(parser, argv)
