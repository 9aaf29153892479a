"""The results of a detection study, as `streamd-sim roc --json` writes them and `streamd report` reads them."""

import msgspec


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
