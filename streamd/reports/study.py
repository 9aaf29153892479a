"""A detection study: its tables, and the ROC curves of the faint anomalies."""

from collections.abc import Sequence

from streamd.reports.page import BLUE, ORANGE, Report, Section, plots, png
from streamd.wire.studies import DetectionTable

_KEY = (
    "Cells are balanced accuracies in percent, for anomalies of that many pixels and that depth. The paper's "
    "classifiers have their best κ and cutoff: discrete and continuous gamma; deviations with neither registration "
    "nor gradient scaling (no RG); with registration alone (no G); and with both, after a median of that size. κ is "
    "the range that reaches 95%. The default detector's threshold is fixed, and Placed is the share of anomalies that "
    "it found in the right place with the right sign."
)


def _curves(table: DetectionTable) -> str:
    cells = [cell for cell in table.cells if cell.percent <= 2]
    figure, axes = plots(3, 4, 6.6, sharex=True, sharey=True)
    for plot, cell in zip(axes, cells, strict=False):
        plot.plot(*cell.curves["paper"], color=ORANGE, linestyle="--", label="The paper's best classifier")
        plot.plot(*cell.curves["default"], color=BLUE, label="Default detector")
        plot.set_title(cell.anomaly, fontsize=10)
    figure.supxlabel("Share of bad images passed", fontsize=10)
    figure.supylabel("Share of good images passed", fontsize=10)
    figure.legend(*axes[0].get_legend_handles_labels(), frameon=False, ncols=2, loc="outside upper center")
    return png(figure)


def study_report(tables: Sequence[DetectionTable]) -> Report:
    sections = [Section("Reading the tables", _KEY)]
    for table in tables:
        heading = f"{table.field}, against the {table.reference} image"
        sections += [
            Section(heading, table.summary(), table=table.rows()),
            Section(f"ROC curves: {heading}", "", _curves(table)),
        ]
    return Report("Detection study", "After Gordon et al., Med. Phys. 39, 4959 (2012)", sections)
