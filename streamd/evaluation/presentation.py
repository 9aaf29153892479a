"""The experiment as a table, and as the paper's figures."""

import numpy as np
from matplotlib.figure import Figure

from streamd.evaluation.experiment import TEST_GANTRY_DEG, Experiment


def as_text(experiment: Experiment) -> str:
    known = {name: np.ma.masked_invalid(errors_mm) for name, errors_mm in experiment.errors_mm.items()}
    rows = {
        "mean": [each.mean() for each in known.values()],
        "SD": [each.std(ddof=1) for each in known.values()],
        "median": [np.median(each.compressed()) for each in known.values()],
    }
    for index, gantry_deg in enumerate(TEST_GANTRY_DEG):
        rows[f"gantry {gantry_deg:g}°"] = [each[:, index].mean() for each in known.values()]
    for index, label in enumerate(experiment.phases):
        rows[f"phase {label}"] = [each[index].mean() for each in known.values()]
    lines = [f"{'Error over the lungs, mm':<26}" + "".join(f"{name:>10}" for name in known)]
    lines += [
        f"{title:<26}" + "".join(f"{np.ma.filled(mm, np.nan):10.2f}" for mm in row) for title, row in rows.items()
    ]
    lines.append(f"{'frames refused':<26}" + "".join(f"{each.size - each.count():10d}" for each in known.values()))
    statistic, p_value = experiment.levene()
    return "\n".join([*lines, f"Levene test, static against bilinear: W = {statistic:.3g}, p = {p_value:.3g}"])


def draw(experiment: Experiment) -> Figure:
    """The paper's Fig. 3 (by angle and by phase), and this patient's column of its Fig. 4."""
    figure = Figure(figsize=(14, 4.5), layout="constrained")
    by_angle, by_phase, overall = figure.subplots(1, 3, sharey=True, width_ratios=(5, 5, 1))
    width = 0.8 / len(experiment.errors_mm)
    for index, (name, errors_mm) in enumerate(experiment.errors_mm.items()):
        for axes, groups in ((by_angle, errors_mm.T), (by_phase, errors_mm), (overall, errors_mm.reshape(1, -1))):
            axes.boxplot(
                [group[np.isfinite(group)] for group in groups],
                positions=np.arange(len(groups)) - 0.4 + (index + 0.5) * width,
                widths=0.85 * width,
                patch_artist=True,
                boxprops={"facecolor": f"C{index}"},
                medianprops={"color": "black"},
                flierprops={"markersize": 3},
                manage_ticks=False,
                label=name,
            )
    by_angle.set_xticks(range(len(TEST_GANTRY_DEG)), [f"{each:g}" for each in TEST_GANTRY_DEG])
    by_phase.set_xticks(range(len(experiment.phases)), experiment.phases, parse_math=False)
    overall.set_xticks([0], ["all"])
    by_angle.set(xlabel="Gantry angle (°)", ylabel="Mean error over the lungs (mm)", ylim=(0, None))
    by_phase.set_xlabel("Phase left out")
    by_angle.legend(loc="lower left", ncols=3)
    return figure
