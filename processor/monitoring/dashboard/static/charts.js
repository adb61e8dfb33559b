// The charts of a model's history. Each takes its points, oldest first, and describes a card,
// or gives null where the model has nothing to show in it.

import { DASHED, band, colour, faded, line, seriesColour } from "./plot.js";
import { figure, figures, percent, plain } from "./text.js";

const SHOWN_MEMBERS = 4;
const SHOWN_FORECASTS = 100;

export const column = (points, field) => points.map((point) => point[field]);

function driftMarks(points) {
  const line = { color: faded(colour("bad"), 0.6), width: 1.2 };
  const mark = ({ step }) => ({ type: "line", x0: step, x1: step, yref: "paper", y0: 0, y1: 1, line });
  return points.filter((point) => point.drift).map(mark);
}

export function overSteps(points, { title, aside, legend = [], traces, y }) {
  const shapes = driftMarks(points);
  const [first, last] = [points[0].step, points.at(-1).step];
  return {
    title,
    aside,
    legend: shapes.length ? [...legend, ["drift", colour("bad"), "mark"]] : legend,
    traces,
    layout: { shapes },
    x: {
      range: [first - (first === last), Math.max(last, first + 5)],
      tickformat: ",.1~f",
      tickprefix: "message ",
      showtickprefix: "first",
      unifiedhovertitle: { text: "message %{x:,d}" },
    },
    y,
  };
}

// Bounds that show the bulk of the values, so that a wild start or one spike flattens nothing.
export function bulkRange(values, mustShow) {
  const sorted = values.filter(Number.isFinite).sort((a, b) => a - b);
  const cut = Math.floor(sorted.length * 0.03);
  const shown = [sorted[cut], sorted.at(-1 - cut), ...mustShow].filter(Number.isFinite);
  const [low, high] = [Math.min(...shown), Math.max(...shown)];
  const pad = 0.1 * (high - low);
  return pad > 0 ? { range: [low - pad, high + pad] } : {};
}

// A legend gives each line's latest value, since a phone has no pointer to hover with.
export function besideNaive(x, recent, naive, naiveName, { batch = [], write = figure } = {}) {
  const blue = seriesColour(0);
  return {
    legend: [
      batch.length > 0 && ["each report", blue, "thin"],
      [`recent ${write(recent.at(-1))}`, blue],
      naive.at(-1) !== null && [`${naiveName} ${write(naive.at(-1))}`, colour("naive"), "dashed"],
    ].filter(Boolean),
    traces: [
      line("each report", x, batch, faded(blue, 0.3), { width: 1 }),
      line("naive", x, naive, colour("naive"), DASHED),
      line("recent", x, recent, blue),
    ],
    y: bulkRange([...batch, ...recent, ...naive], [...recent.slice(20), recent.at(-1), naive.at(-1)]),
  };
}

export function besideTarget(x, coverage) {
  return {
    legend: [[`recent ${percent(coverage.at(-1))}`, seriesColour(2)], ["90% target", colour("naive"), "dashed"]],
    traces: [line("target", x, x.map(() => 0.9), colour("naive"), DASHED), line("recent", x, coverage, seriesColour(2))],
    y: { ...bulkRange(coverage, [0.8, 1]), tickformat: ".4~%", hoverformat: ".1%", maxallowed: 1.01 },
  };
}

function besideBaseline(points, title, field, y = {}, write = figure) {
  const [steps, recent, naive] = ["step", field, `baseline_${field}`].map((name) => column(points, name));
  if (recent.at(-1) === null) return null;
  // The score of a row or two is only noise.
  const rowsAReport = points.at(-1).rows_seen - (points.at(-2) ?? points.at(-1)).rows_seen;
  const batch = rowsAReport < 5 ? [] : column(points, `batch_${field}`);
  const chart = besideNaive(steps, recent, naive, `naive (${points.at(-1).baseline_name})`, { batch, write });
  return overSteps(points, { title, ...chart, y: { ...chart.y, ...y } });
}

// Each report's last row. An unscored forecast is only a guess at the label's size, and would flatten the rest.
function forecasts(points) {
  const shown = points.filter(({ last_row: row, score }) => score !== null && row?.every(Number.isFinite)).slice(-SHOWN_FORECASTS);
  if (!shown.length) return null;
  const steps = column(shown, "step");
  const [labels, means, lower, upper] = [0, 1, 2, 3].map((index) => shown.map(({ last_row: row }) => row[index]));
  const blue = seriesColour(0);
  const colours = labels.map((label, at) => (lower[at] <= label && label <= upper[at] ? colour("text") : seriesColour(1)));
  const [mean, low, high] = figures([means, lower, upper].map((each) => each.at(-1)));
  return overSteps(shown, {
    title: "Forecasts and labels",
    legend: [
      [`forecast ${mean}, 90% from ${low} to ${high}`, blue],
      [`label ${figure(labels.at(-1), (upper.at(-1) - lower.at(-1)) / 20)}`, colour("text"), "dot"],
      ["outside", seriesColour(1), "dot"],
    ],
    traces: [
      band(steps, lower, upper, blue),
      line("forecast", steps, means, blue, { width: 1.5 }),
      { name: "label", x: steps, y: labels, mode: "markers", marker: { size: 4.5, color: colours } },
    ],
    y: bulkRange([...lower, ...upper], [...labels, ...means]),
  });
}

function single(points, title, field, color) {
  if (points.at(-1)[field] === null) return null;
  const trace = line(title, column(points, "step"), column(points, field), color);
  const filled = { ...trace, fill: "tozeroy", fillcolor: faded(color, 0.1) };
  return overSteps(points, { title, aside: figure(points.at(-1)[field]), traces: [filled], y: { rangemode: "nonnegative" } });
}

// The members that have weighed most over these points. Weights may be negative, so they do not stack.
function blend(points) {
  const names = Object.keys(points.at(-1).members);
  if (!names.length) return null;
  const weights = (name) => points.map(({ members }) => members[name] ?? 0);
  const heft = (name) => weights(name).reduce((sum, weight) => sum + Math.abs(weight), 0);
  const heaviest = [...names].sort((a, b) => heft(b) - heft(a)).slice(0, SHOWN_MEMBERS);
  // In the report's order, so that two which swap ranks keep their colours.
  const shown = names.filter((name) => heaviest.includes(name));
  const steps = column(points, "step");
  return overSteps(points, {
    title: "Weights in the blend",
    legend: shown.map((name, at) => [`${name} ${weights(name).at(-1).toFixed(2)}`, seriesColour(at)]),
    traces: shown.map((name, at) => line(plain(name), steps, weights(name), seriesColour(at), { width: 1.5 })),
    y: { ...bulkRange(shown.flatMap(weights), [0, ...shown.map((name) => weights(name).at(-1))]), hoverformat: ".2f" },
  });
}

function shares(points) {
  const [names, steps] = [Object.keys(points.at(-1).shares), column(points, "step")];
  if (!names.length) return null;
  const share = (name) => points.map(({ shares }) => (Object.hasOwn(shares, name) ? shares[name] : null));
  return overSteps(points, {
    title: "Each action's share",
    legend: names.map((name, at) => [`${name} ${percent(share(name).at(-1))}`, seriesColour(at)]),
    traces: names.map((name, at) => line(plain(name), steps, share(name), seriesColour(at))),
    y: { range: [0, 1.02], tickformat: ".4~%", hoverformat: ".1%" },
  });
}

export const CHARTS = {
  score(points) {
    if (points.at(-1).score_name === "reward") return besideBaseline(points, "Mean reward", "score");
    if (points.at(-1).score_name !== "accuracy") return besideBaseline(points, "Mean absolute error", "score");
    return besideBaseline(points, "Accuracy", "score", { tickformat: ".4~%", hoverformat: ".1%", maxallowed: 1.02 }, percent);
  },

  loss: (points) => (points.at(-1).score_name === "reward" ? null : besideBaseline(points, "Log loss per row", "nll")),

  forecasts,

  shares,

  drift: (points) => single(points, "Drift rate q", "q", seriesColour(3)),

  members: blend,

  auc(points) {
    if (points.at(-1).total_auc === null) return null;
    const [steps, recent, overall] = ["step", "auc", "total_auc"].map((field) => column(points, field));
    return overSteps(points, {
      title: "Area under the ROC curve",
      legend: [[`recent ${figure(recent.at(-1))}`, seriesColour(0)], [`overall ${figure(overall.at(-1))}`, colour("naive"), "dashed"]],
      traces: [
        line("overall", steps, overall, colour("naive"), DASHED),
        line("recent", steps, recent, seriesColour(0)),
      ],
      y: { ...bulkRange(recent, [0.5, recent.at(-1), overall.at(-1)]), hoverformat: ".3f", maxallowed: 1.01 },
    });
  },

  coverage(points) {
    if (points.at(-1).coverage === null) return null;
    return overSteps(points, { title: "Interval coverage", ...besideTarget(column(points, "step"), column(points, "coverage")) });
  },

  // A model with no intervals to cover shows this in their place.
  uncertainty(points) {
    if (points.at(-1).score_name === "MAE") return null;
    return single(points, "Mean σ of the weights", "mean_std", seriesColour(2));
  },
};

export function throughputChart(seconds) {
  const color = seriesColour(5);
  const ago = seconds.map((_, index) => index + 1 - seconds.length);
  const messages = seconds.map(([messages]) => messages);
  const rows = { customdata: seconds.map(([, rows]) => rows), hovertemplate: "%{y:,.1~f} (%{customdata:,d} rows)" };
  const trace = { ...line("messages", ago, messages, color), ...rows, fill: "tozeroy", fillcolor: faded(color, 0.1) };
  return {
    title: "Messages a second",
    aside: figure(messages.at(-1)),
    traces: [trace],
    x: { tickvals: [-90, -60, -30, 0], ticktext: ["90 s ago", "60 s", "30 s", "now"] },
    y: { range: [0, 1.25 * Math.max(...messages, 2)] },
  };
}
