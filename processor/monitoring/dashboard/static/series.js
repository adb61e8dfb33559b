// One series with its forecast fan, and the lists that lead to the others.

import { chosen, link } from "./address.js";
import { showTiles } from "./panels.js";
import { band, colour, draw, faded, line, seriesColour } from "./plot.js";
import { showTable } from "./tables.js";
import { byId, count, counted, figure, fill, named, percent, signed } from "./text.js";

const SHOWN_STEPS = 100;

// A series goes by its own wall clock, whatever the reader's zone is.
const wall = (time) => time.slice(0, 19).replace("T", " ");
const dated = (time, period) => wall(time).slice(0, /(d|w|mo)$/.test(period) ? 10 : 16);
const nameOf = ({ key, series }) => [key, series].filter(Boolean).join("/");
const amount = (value) => (Number.isInteger(value) ? count(value) : figure(value));
const timeAxis = (first, last) => ({ type: "date", tickangle: 0, nticks: 5, ...(first < last ? { range: [wall(first), wall(last)] } : {}) });
const levelsOf = (step) => Object.keys(step.quantiles).sort((a, b) => a - b);

function values({ times, values }) {
  const trace = line("value", times.map(wall), values, colour("text"), { width: 1.5 });
  // A value between two gaps has no line.
  const sizes = values.map((_, at) => ((values[at - 1] ?? values[at + 1] ?? null) === null ? 4 : 0));
  return { ...trace, mode: "lines+markers", marker: { color: colour("text"), size: sizes, line: { width: 0 }, opacity: 1 } };
}

// Two levels that lie evenly about the median make a band, and any other is a line.
function fan(series, steps) {
  const [blue, levels] = [seriesColour(0), levelsOf(steps[0])];
  const [start, x] = [series.values.at(-1), [series.times.at(-1), ...steps.map(({ time }) => time)].map(wall)];
  const path = (pick) => [start ?? pick(steps[0]), ...steps.map(pick)];
  const quantile = (level) => path((step) => step.quantiles[level]);
  const partner = (level) => levels.find((other) => other !== level && Math.abs(1 - level - other) < 1e-9);
  const pairs = levels.filter((level) => level < 0.5 && partner(level));
  const single = levels.filter((level) => !partner(level));
  const [lower, upper] = [path((step) => step.lower), path((step) => step.upper)];
  const ahead = (name, y) => ({ ...line(name, x.slice(1), y.slice(1), blue, { width: 0 }), mode: "lines" });
  return {
    legend: [
      ["forecast", blue],
      ["90% interval", faded(blue, 0.25), "band"],
      ...pairs.map((level) => [`quantiles ${level} to ${partner(level)}`, faded(blue, 0.45), "band"]),
      ...single.map((level, at) => [`quantile ${level}`, seriesColour(at + 1), "dashed"]),
    ],
    traces: [
      band(x, lower, upper, blue),
      ...pairs.map((level) => band(x, quantile(level), quantile(partner(level)), blue)),
      ...single.map((level, at) => line(`quantile ${level}`, x.slice(1), quantile(level).slice(1), seriesColour(at + 1), { width: 1.5, dash: "4px,3px" })),
      ahead("90% from", lower),
      ahead("90% to", upper),
      { ...line("", x.slice(0, 2), path((step) => step.mean).slice(0, 2), blue), hoverinfo: "skip" },
      line("forecast", x.slice(1), steps.map((step) => step.mean), blue),
    ],
  };
}

function fanChart(series, title) {
  if (!series?.times.length) return null;
  // The forecast may be a moment older than the values.
  const steps = series.forecast?.steps.filter(({ time }) => wall(time) > wall(series.times.at(-1))) ?? [];
  const { legend, traces } = steps.length ? fan(series, steps) : { legend: [], traces: [] };
  return {
    title,
    aside: series.forecast === null ? "working out the forecast…" : "",
    legend: [["value", colour("text")], ...legend],
    traces: [...traces, values(series)],
    x: timeAxis(series.times[0], steps.at(-1)?.time ?? series.times.at(-1)),
    y: { rangemode: Math.min(...series.values) >= 0 && Math.min(...series.values) < Math.max(...series.values) / 2 ? "tozero" : "normal" },
  };
}

function earlierChart(series) {
  const earlier = series.earlier.filter(({ times }) => times.length);
  if (!earlier.length) return null;
  const from = Math.max(0, series.times.findIndex((time) => wall(time) >= wall(earlier[0].origin)) - 1);
  const orange = seriesColour(1);
  const forecast = ({ origin, times, means }) => line(`from ${dated(origin, series.period)}`, times.map(wall), means, faded(orange, 0.7), { width: 1.2 });
  return {
    title: "Earlier forecasts, and what came",
    legend: [["value", colour("text")], [counted(earlier.length, "forecast"), orange]],
    traces: [...earlier.map(forecast), values({ times: series.times.slice(from), values: series.values.slice(from) })],
    x: timeAxis(series.times[from], series.times.at(-1)),
  };
}

function stepsTable({ forecast, period }) {
  if (!forecast) return null;
  const levels = levelsOf(forecast.steps[0]);
  const top = levels.at(-1);
  const cells = ({ time, mean, lower, upper, quantiles, total }) => [
    dated(time, period),
    figure(mean),
    `${amount(lower)} to ${amount(upper)}`,
    ...levels.map((level) => amount(quantiles[level])),
    figure(total.mean),
    top ? amount(total.quantiles[top]) : `${amount(total.lower)} to ${amount(total.upper)}`,
  ];
  return {
    title: forecast.steps.length > SHOWN_STEPS ? `The first ${SHOWN_STEPS} steps` : "The next steps",
    headings: ["period", "mean", "90%", ...levels.map((level) => `q${level}`), "total", top ? `total q${top}` : "total 90%"],
    rows: forecast.steps.slice(0, SHOWN_STEPS),
    cells,
    note: "A total is the sum from the first step through this one.",
  };
}

function horizonsTable(horizons) {
  if (!horizons.length) return null;
  return {
    title: "Scores by steps ahead",
    headings: ["steps", "error", "seasonal naive", "bias", "coverage", "forecasts"],
    rows: horizons,
    cells: ({ steps: [first, last], mae, naive_mae, bias, coverage, rows }) =>
      [first === last ? `${first}` : `${first} to ${last}`, figure(mae), figure(naive_mae), signed(bias), percent(coverage), count(rows)],
    note: "The error is the mean absolute one. Seasonal naive repeats the last cycle.",
  };
}

function scoreTiles({ mae, naive_mae, bias, coverage }) {
  return [
    ["Forecast error", figure(mae), `seasonal naive ${figure(naive_mae)}`],
    ["Bias", signed(bias), "forecast less value"],
    ["Coverage, all steps ahead", percent(coverage), "target 90%"],
  ];
}

function overAllSteps(horizons) {
  const sum = (pick) => horizons.reduce((total, each) => total + each.rows * pick(each), 0);
  return Object.fromEntries(["mae", "naive_mae", "bias", "coverage"].map((name) => [name, sum((each) => each[name]) / sum(() => 1)]));
}

function showLists({ largest, worst, biased, horizons, count: total }, stream) {
  const place = (row) => link({ stream, key: row.key, series: row.series }, named(nameOf(row) || stream));
  const errors = ({ scores }) => (scores ? [figure(scores.mae), figure(scores.naive_mae)] : ["–", "–"]);
  const list = (title, headings, rows, cells, note) => total > 1 && { title, headings: ["series", ...headings], rows, cells: (row) => [place(row), ...cells(row)], note };
  const hasScores = horizons.length > 0;
  showTable("largest", hasScores
    ? list("The largest series", ["mean", "error", "seasonal naive"], largest, (row) => [figure(row.mean), ...errors(row)])
    : list("The largest series", ["mean"], largest, (row) => [figure(row.mean)]));
  showTable("worst-series", worst.length && list("Forecast worst", ["MASE", "error", "seasonal naive"], worst, (row) => [figure(row.scores.mase), ...errors(row)],
    "MASE is the error over the series' usual change from one cycle to the next, as that was before these forecasts."));
  showTable("biased", hasScores && list("With a steady bias", ["bias", "mean", "periods"], biased, ({ scores, mean }) => [signed(scores.bias), figure(mean), count(scores.periods)],
    biased.length ? "Their forecasts lie above or below the values by more than chance explains." : "No series is forecast too high or too low by more than chance explains."));
}

function showOne(series) {
  const tiles = series.scores ? scoreTiles(series.scores) : [];
  const latest = series.times.length ? [["Latest value", amount(series.values.at(-1)), dated(series.times.at(-1), series.period)]] : [];
  showTiles("series-figures", [...latest, ...tiles]);
  draw("fan", fanChart(series, series.forecast === undefined ? "Values" : "Values and forecast"));
  const isWhole = chosen().has("all");
  fill(byId("fan-links"), isWhole || series.kept > series.times.length ? [[isWhole, series.kept]] : [], () =>
    link({ all: isWhole ? null : 1 }, isWhole ? "Show only the latest values" : `Show all ${count(series.kept)} values`, { amend: true }));
  draw("earlier", earlierChart(series));
  showTable("steps", stepsTable(series));
  showTable("horizons", horizonsTable(series.horizons));
  for (const id of ["largest", "worst-series", "biased"]) showTable(id, null);
}

function showAll(panel, series, stream) {
  const scores = panel.horizons.length ? [["Series", count(panel.count), ""], ...scoreTiles(overAllSteps(panel.horizons))] : [];
  showTiles("series-figures", scores);
  const name = series && nameOf(series);
  draw("fan", fanChart(series, panel.count > 1 ? `${name}, the largest series` : name || "Values"));
  fill(byId("fan-links"), series ? [[stream, series.key, series.series]] : [], () =>
    link({ stream, key: series.key, series: series.series }, "Show its page"));
  draw("earlier", null);
  showTable("steps", null);
  showTable("horizons", horizonsTable(panel.horizons));
  showLists(panel, stream);
}

export function showSeries({ panel, series }, stream) {
  byId("series").hidden = !(panel?.count || series);
  if (panel?.count) showAll(panel, series, stream);
  else if (series) showOne(series);
}
