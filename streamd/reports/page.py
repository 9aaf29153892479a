"""What every report is made of. All text is escaped."""

import base64
import datetime
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import jinja2
from matplotlib.figure import Figure

from streamd.output import atomic_path

BLUE, ORANGE, RED, GREY = "#1565c0", "#e07b00", "#c4121f", "#56606b"


@dataclass(frozen=True)
class Section:
    heading: str
    text: str = ""
    figure: str | None = None  # From `png`.
    table: Sequence[Sequence[object]] = ()  # The first row is its heading.


@dataclass(frozen=True)
class Conclusion:
    grade: Literal["good", "caution", "bad"]
    headline: str
    lines: Sequence[str] = ()


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    sections: Sequence[Section]
    conclusion: Conclusion | None = None


def plots(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(9, height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=9)
    return figure, axes


def png(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130, metadata={"Software": None})
    return base64.b64encode(content.getvalue()).decode()


def number(value: float | None, style: str = ".2f") -> str:
    return "–" if value is None else format(value, style)


def write_report(report: Report, path: Path) -> None:
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True)
    with atomic_path(path) as draft:
        draft.write_text(
            template.render(report=report, version=version("streamd"), today=datetime.date.today()), "utf-8"
        )
