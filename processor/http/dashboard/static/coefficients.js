// What a model has learned. A linear model's coefficients each have their own units, and so a small
// panel of their own. The effects of `auto` share the forecast's units, and so one scale.

import { bulkRange, column, overSteps } from "./charts.js";
import { axis, colour, faded, line, seriesColour } from "./plot.js";
import { figure, plain } from "./text.js";

const NAME_LENGTH = 22;

const isNarrow = () => innerWidth < 600;
const shortened = (name, length) => (name.length > length ? `${name.slice(0, length - 1)}…` : name);

// Of a wide model only the clearest coefficients are kept, so one may have come in only lately.
function historyOf(points, name) {
  const entries = points.map(({ coefficients }) => coefficients.find(([other]) => other === name));
  const start = entries.lastIndexOf(undefined) + 1;
  return entries.slice(start).map(([, mean, std], index) => ({ step: points[start + index].step, mean, std }));
}

function band(history, name, color) {
  const steps = column(history, "step");
  const edge = (sign) => history.map(({ mean, std }) => mean + 2 * sign * std);
  const outline = {
    x: [...steps, ...[...steps].reverse()],
    y: [...edge(1), ...edge(-1).reverse()],
    mode: "none",
    fill: "toself",
    fillcolor: faded(color, 0.2),
    hoverinfo: "skip",
  };
  const spread = { customdata: history.map(({ std }) => 2 * std), hovertemplate: "%{y:.4~g} ± %{customdata:.2~g}" };
  return [outline, { ...line(plain(name), steps, column(history, "mean"), color), ...spread }];
}

function heading([name, mean, std], id) {
  const now = isNarrow() ? "" : `  ${figure(mean)} ± ${figure(2 * std)}`;
  const text = `<span style="color:${colour("text")}">${plain(shortened(name, NAME_LENGTH))}</span>${now}`;
  const corner = { xref: `x${id} domain`, yref: `y${id} domain`, x: 0, y: 1, xanchor: "left", yanchor: "bottom" };
  return { text, ...corner, showarrow: false };
}

export function coefficientsChart(points) {
  const { coefficients, parameters } = points.at(-1);
  if (!coefficients.length) return null;
  const which = parameters > coefficients.length ? "The clearest coefficients" : "Coefficients";
  const chart = overSteps(points, { title: `${which}, ±2σ`, traces: [] });
  const columns = coefficients.length > 3 ? 2 : 1;
  const rows = Math.ceil(coefficients.length / columns);
  const marks = chart.layout.shapes;
  const grid = { rows, columns, pattern: "independent", xgap: isNarrow() ? 0.3 : 0.2, ygap: 0.08 * rows };
  chart.layout = { grid, margin: { l: 48, r: 14, t: 24, b: 24 }, shapes: [], annotations: [] };

  coefficients.forEach(([name, mean, std], index) => {
    const id = index ? index + 1 : "";
    const traces = band(historyOf(points, name), name, seriesColour(index));
    const range = bulkRange(traces[0].y, [mean - 2 * std, mean + 2 * std]);
    const isLowest = index >= coefficients.length - columns;
    chart.traces.push(...traces.map((trace) => ({ ...trace, xaxis: `x${id}`, yaxis: `y${id}` })));
    chart.layout[`xaxis${id}`] = axis("x", { ...chart.x, nticks: 4, showticklabels: isLowest });
    chart.layout[`yaxis${id}`] = axis("y", { ...range, nticks: 4, automargin: false });
    chart.layout.shapes.push(...marks.map((mark) => ({ ...mark, xref: `x${id}`, yref: `y${id} domain` })));
    chart.layout.annotations.push(heading(coefficients[index], id));
  });
  return chart;
}

export function effectsChart(points) {
  const { effects, score_name: score } = points.at(-1);
  if (!effects.length) return null;
  const places = effects.map((_, place) => place);
  const color = seriesColour(0);
  const bars = {
    type: "bar",
    orientation: "h",
    x: effects.map(([, size]) => size),
    y: places,
    width: 0.6,
    marker: { color: faded(color, 0.75) },
    text: effects.map(([, size]) => figure(size)),
    textposition: "outside",
    cliponaxis: false,
    hoverinfo: "text",
    hovertext: effects.map(([name, size, doubt]) => `${plain(shortened(name, 60))}<br>size ${figure(size)}, uncertainty ${figure(doubt)}`),
  };
  const names = effects.map(([name]) => plain(shortened(name, isNarrow() ? 30 : 48)));
  return {
    title: "The strongest effects",
    legend: [[`σ, in ${score === "accuracy" ? "log-odds" : "the label's units"}`, color, "dot"]],
    traces: [bars],
    layout: { hovermode: "y" },
    x: { range: [0, 1.25 * Math.max(...bars.x)], showgrid: true, nticks: 5 },
    // A few bars are no thicker than many.
    y: { range: [Math.max(effects.length, 6) - 0.5, -0.5], tickvals: places, ticktext: names, tickfont: { color: colour("text") }, showgrid: false },
  };
}
