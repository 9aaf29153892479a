// The three position traces over the last half minute.

const SPAN_S = 30;
const AXES = ["X", "Y", "Z"];
const GRID = { gridcolor: "#2a323c", zerolinecolor: "#3b4550", fixedrange: true };

// Runs of samples that meet a test.
function runs(samples, test) {
  const found = [];
  samples.forEach((sample, at) => {
    if (!test(sample)) return;
    if (at === 0 || !test(samples[at - 1])) found.push([]);
    found.at(-1).push(sample);
  });
  return found;
}

export function drawTraces(element, allSamples, status, silentS) {
  const end = (allSamples.at(-1)?.t ?? 0) + silentS;
  const samples = allSamples.filter((sample) => sample.t > end - SPAN_S);
  const times = samples.map((sample) => sample.t - end);
  const horizonS = (status?.horizon_ms ?? 0) / 1000;
  const size = parseFloat(getComputedStyle(element).fontSize);
  const layout = {
    margin: { l: 3.6 * size, r: 4, t: 4, b: 1.6 * size },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: "#a9b4c0", size: 0.9 * size },
    showlegend: true,
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    xaxis: { ...GRID, range: [-SPAN_S, 0.6], ticksuffix: " s", anchor: "y3" },
    shapes: runs(samples, (sample) => sample.hold).map((run) => ({
      type: "rect", yref: "paper", y0: 0, y1: 1, x0: run[0].t - end - 0.07, x1: run.at(-1).t - end + 0.07,
      fillcolor: "rgba(230,40,50,.3)", line: { width: 0 }, layer: "below",
      label: run.length > 8 ? { text: "hold", textposition: "top center" } : {},
    })),
  };
  const data = AXES.flatMap((name, axis) => {
    const yaxis = `y${axis ? axis + 1 : ""}`;
    const common = { yaxis, mode: "lines", showlegend: axis === 0 };
    const values = (key) => samples.map((sample) => sample[key]?.[axis] ?? null);
    const band = { x: [], y: [] };
    for (const run of runs(samples, (sample) => sample.mm)) {
      const edge = (sign) => run.map((sample) => [sample.t - end, sample.mm[axis] + sign * 2 * sample.sigma[axis]]);
      for (const [x, y] of [...edge(1), ...edge(-1).reverse(), [null, null]]) band.x.push(x), band.y.push(y);
    }
    const traces = [
      { ...common, ...band, name: "± 2σ", fill: "toself", fillcolor: "rgba(90,180,255,.3)", line: { width: 0 } },
      { ...common, name: "predicted", x: times.map((t) => t + horizonS), y: values("predicted"), line: { color: "#ffb454", width: 1.5, dash: "dot" } },
      { ...common, name: "tracked", x: times, y: values("mm"), line: { color: "#5ab4ff", width: 3 } },
    ];
    if (samples.some((sample) => sample.truth)) {
      traces.push({ ...common, name: "truth", x: times, y: values("truth"), line: { color: "#fff", width: 1 } });
    }
    if (status?.gate_mm) {
      const path = status.gate_path_iec_mm.map((point) => point[axis]);
      const [low, high] = [Math.min(...path) - status.gate_mm, Math.max(...path) + status.gate_mm];
      const x = [-SPAN_S, 1, null, -SPAN_S, 1];
      traces.push({ ...common, name: "gate", x, y: [low, low, null, high, high], line: { color: "#4cd48b", width: 1.5, dash: "dash" } });
    }
    layout[yaxis.replace("y", "yaxis")] = { ...GRID, title: { text: name }, nticks: 4, domain: [(2 - axis) * 0.345, (2 - axis) * 0.345 + 0.31] };
    return traces;
  });
  Plotly.react(element, data, layout, { staticPlot: true, responsive: true });
}
