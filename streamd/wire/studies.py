"""The results of a detection study, as `streamd-sim roc --json` writes them and `streamd report` reads them."""

from pathlib import Path

import msgspec

from streamd.errors import InputError


class Cell(msgspec.Struct, kw_only=True):
    """Accuracies are balanced: the mean of the shares of good and of bad images that are classed rightly."""

    anomaly: str
    percent: int
    paper_percent: dict[str, float]  # At each classifier's best κ and cutoff.
    kappas: dict[str, list[int]]  # That reach 95%.
    default_percent: float  # At the fixed threshold.
    placed_percent: float
    curves: dict[str, tuple[list[float], list[float]]]  # Bad images passed, and good images passed.

    @property
    def best_paper_percent(self) -> float:
        return max(self.paper_percent.values())


class DetectionTable(msgspec.Struct, kw_only=True, tag="detection", tag_field="table"):
    field: str
    reference: str  # `mean` or `first`.
    sigmas: tuple[float, float, float]  # σ_B in percent, σ_x and σ_y in pixels.
    good_images: int
    trials: int
    false_alarm_percent: float
    cells: list[Cell]

    def faint_errors(self) -> tuple[float, float]:
        """Summed over the 1% and 2% cells: the default detector's, and the best paper classifiers'."""
        faint = [cell for cell in self.cells if cell.percent <= 2]
        return sum(100 - each.default_percent for each in faint), sum(100 - each.best_paper_percent for each in faint)

    def summary(self) -> str:
        (ours, theirs), (baseline, jaw, leaf) = self.faint_errors(), self.sigmas
        return (
            f"σB {baseline:.2f}%, σx {jaw:.2f} px, σy {leaf:.2f} px; {self.good_images} good images, and "
            f"{self.trials} bad "
            f"ones a cell. The default detector raised {self.false_alarm_percent:.1f}% false alarms. Over the 1% "
            "and 2% "
            f"cells its errors sum to {ours:.0f} points, and the best paper classifiers' to {theirs:.0f}."
        )

    def rows(self) -> list[list[str]]:
        """In the form of the paper's Tables III and IV, with a heading."""
        rows = [["Anomaly", *(self.cells[0].paper_percent if self.cells else ()), "κ", "Default", "Placed"]]
        for cell in self.cells:
            kappas = max(cell.kappas.values(), key=len)
            span = f"{kappas[0]}–{kappas[-1]}" if kappas else ""
            paper = (f"{each:.0f}" for each in cell.paper_percent.values())
            rows.append([cell.anomaly, *paper, span, f"{cell.default_percent:.0f}", f"{cell.placed_percent:.0f}"])
        return rows


def read_tables(path: Path) -> list[DetectionTable]:
    """The detection tables among a file's lines; none if it is another kind of file."""
    with path.open("rb") as file:
        lines = [line for line in file if b'"detection"' in line[:40]] if file.peek(1)[:1] == b"{" else []
    try:
        return [msgspec.json.decode(line, type=DetectionTable) for line in lines]
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged ({error}); run the study again.") from error
