"""Connect the tracker to files, to 3D Slicer, or to a KIM receiver."""

import argparse

from streamd.cli.arguments import add_commands
from streamd.cli.bridge import igtl, play, udp, watch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_commands(parser, watch, play, igtl, udp)
