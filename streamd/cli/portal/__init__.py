"""Check portal images against a reference."""

import argparse

from streamd.cli.arguments import add_commands
from streamd.cli.portal import check, fluence, gamma, picket, reference, serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_commands(parser, reference, check, gamma, picket, fluence, serve)
