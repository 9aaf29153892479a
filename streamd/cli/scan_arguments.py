"""The arguments that `train` and `evaluate` share."""

import argparse
from pathlib import Path

from streamd.cli.arguments import numbers, point


def add_scan_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ct4d", metavar="CT4D", type=Path, help="a DICOM folder, or a folder with a volume for each phase"
    )
    parser.add_argument("--imager", required=True, metavar="NAME_OR_TOML", help="truebeam, xvi, vero or an imager file")
    parser.add_argument("--plan", metavar="RTPLAN", type=Path, help="gives the isocentre and the patient position")
    parser.add_argument("--isocenter", metavar="X,Y,Z", type=point, help="in DICOM mm, as --isocenter=-72,130,-540")
    parser.add_argument("--patient-position", type=str.upper, help="HFS, FFS, HFP or FFP (default: the plan's or CT's)")
    parser.add_argument(
        "--reference-phase", metavar="LABEL", help="where masks and points belong (default: end-exhale)"
    )
    parser.add_argument("--allow-missing-phases", action="store_true", help="accept a hole in the DICOM percentages")
    parser.add_argument(
        "--fields", metavar="DIR", type=Path, help="import a field for each phase instead of registering"
    )
    paper = parser.add_argument_group("the bilinear model (defaults are the paper's)")
    paper.add_argument("--motion-rank", type=int, metavar="N", help="principal components of the motion (4)")
    paper.add_argument("--respiratory-rank", type=int, metavar="N", help="respiratory weights (5)")
    paper.add_argument("--rotational-rank", type=int, metavar="N", help="rotational weights (40)")
    paper.add_argument("--angles", type=int, metavar="N", help="training angles around the circle (60)")
    paper.add_argument("--ridge", type=float, help="regression penalty, relative to the strongest weight (0.001)")


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to follow")
    group.add_argument("--structures", metavar="RTSTRUCT", type=Path)
    target = group.add_mutually_exclusive_group(required=True)
    target.add_argument("--target", metavar="ROI", help="an ROI of --structures")
    target.add_argument("--target-mask", metavar="VOLUME", type=Path)
    target.add_argument("--target-point", metavar="X,Y,Z", type=point)
    group.add_argument("--follow", metavar="ROI", action="append", default=[], help="a further ROI; may repeat")
    group.add_argument("--follow-mask", metavar="VOLUME", type=Path, action="append", default=[])
    group.add_argument("--follow-point", metavar="X,Y,Z", type=point, action="append", default=[])
    parser.add_argument(
        "--static-angles",
        metavar="DEG,...",
        type=numbers,
        help="gantry angles for the static model (default: the plan's)",
    )
