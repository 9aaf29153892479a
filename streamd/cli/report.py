"""Write a self-contained HTML report on a model, a recording or a detection study."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from streamd.cli.arguments import say
from streamd.errors import InputError

if TYPE_CHECKING:
    from streamd.reports.page import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject", metavar="RECORDING_OR_MODEL", type=Path, help="or the output of `streamd-sim roc --json`"
    )
    parser.add_argument("--out", required=True, metavar="FILE.html", type=Path)


def _recording_report(path: Path) -> "Report":
    from itertools import chain

    from streamd.recording.reader import read_exchanges
    from streamd.wire.results import Track

    exchanges = read_exchanges(path)
    if (first := next(exchanges, None)) is None:
        raise InputError(f"{path} holds no answered frame.")
    if isinstance(first.result, Track):
        from streamd.reports.tracks import tracks_report

        return tracks_report(chain([first], exchanges))
    from streamd.reports.portal import verdicts_report

    return verdicts_report(chain([first], exchanges))


def _report(path: Path) -> "Report":
    from streamd.model.file import MODEL_FILE, read_model
    from streamd.recording.format import is_recording

    if path.is_dir() or is_recording(path):
        return _recording_report(path)
    if MODEL_FILE.holds(path):
        from streamd.reports.model import model_report

        return model_report(read_model(path))
    from streamd.reports.study import study_report
    from streamd.wire.studies import read_tables

    if tables := read_tables(path):
        return study_report(tables)
    raise InputError(f"{path} is not a model, a recording or a study; for portal images, use `portal check --report`.")


def run(arguments: argparse.Namespace) -> None:
    from streamd.output import require_other
    from streamd.reports.page import write_report

    require_other(arguments.out, [arguments.subject])
    write_report(_report(arguments.subject), arguments.out)
    say(f"Wrote {arguments.out}")
