"""Learn a patient's motion from a 4D CT."""

import argparse
from pathlib import Path

from streamd.cli.arguments import say
from streamd.cli.scan_arguments import add_scan_arguments, add_target_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="MODEL", type=Path, help="the model file to write")
    add_scan_arguments(parser)
    add_target_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from dataclasses import replace

    from streamd.cli.scan_input import read_given_plan, read_scan, read_structures, training_options
    from streamd.evaluation.survey import survey
    from streamd.formats.imager_file import read_imager
    from streamd.model.file import write_model
    from streamd.output import atomic_path
    from streamd.training.train import train

    profile, plan = read_imager(arguments.imager), read_given_plan(arguments)
    options = training_options(arguments, arguments.static_angles or tuple(plan.static_gantry_deg if plan else ()))
    structures = read_structures(arguments)
    with atomic_path(arguments.out) as draft:
        scan, placement = read_scan(arguments, plan, structures)
        model = train(scan, profile, placement, options)
        model_id = write_model(replace(model, survey=survey(scan, model, options)), draft)
    say(f"Wrote model {model_id} to {arguments.out}")
