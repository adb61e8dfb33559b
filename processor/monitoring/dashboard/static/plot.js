// One look for every chart: a card with a title, a legend in HTML, and a Plotly plot.

import { byId, element, fill, isNews, setText } from "./text.js";

const pageStyle = getComputedStyle(document.documentElement);

export const colour = (name) => pageStyle.getPropertyValue(`--${name}`).trim();

export function seriesColour(index) {
  const series = colour("series").split(" ");
  return series[index % series.length];
}

export function faded(hex, alpha) {
  const channels = hex.match(/\w\w/g).map((pair) => parseInt(pair, 16));
  return `rgba(${channels},${alpha})`;
}

export const DASHED = { width: 1.5, dash: "4px,3px" };

export function line(name, x, y, color, style = {}) {
  return {
    name,
    x,
    y,
    mode: x.length === 1 ? "markers" : "lines",
    marker: { color },
    line: { color, width: 2, ...style },
  };
}

export function band(x, lower, upper, color) {
  const [there, back] = [x, [...x].reverse()];
  const filled = { mode: "none", fill: "toself", fillcolor: faded(color, 0.2), hoverinfo: "skip" };
  return { x: [...there, ...back], y: [...upper, ...[...lower].reverse()], ...filled };
}

const resizes = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.layout && target.clientWidth) Plotly.relayout(target, sizeOf(target));
  }
});

const sizeOf = (plot) => ({ width: plot.clientWidth, height: plot.clientHeight });

function partsOf(card) {
  if (!card.firstChild) {
    const heading = [element(card.id ? "h2" : "h3"), element("b"), element("div", { className: "legend" })];
    card.append(element("div", { className: "heading" }, ...heading), element("div", { className: "plot" }));
    resizes.observe(card.lastChild);
  }
  return [...card.firstChild.children, card.lastChild];
}

function legendEntry([label, color, className = ""]) {
  const swatch = element("i", { className });
  swatch.style.color = color;
  return element("span", {}, swatch, label);
}

const AXES = {
  x: { showgrid: false, spikethickness: 1, nticks: 7 },
  y: { ticklabelstandoff: 6, hoverformat: ",.6~g", nticks: 6 },
};

function axis(direction, options) {
  const shared = { gridcolor: colour("grid"), zeroline: false, ticks: "", fixedrange: true, automargin: true };
  return { ...shared, ...AXES[direction], ...options };
}

// With no chart, the card is hidden. A legend entry is [label, colour, class of its swatch].
export const draw = (id, chart) => drawIn(byId(id), chart);

// A card of small charts, each under its own heading.
export function drawPanels(id, title, charts) {
  const card = byId(id);
  card.hidden = !charts.length;
  if (!card.firstChild) card.append(element("div", { className: "heading" }, element("h2")), element("div", { className: "panels" }));
  setText(card.querySelector("h2"), title);
  const panels = card.lastChild;
  for (const spare of [...panels.children].slice(charts.length)) {
    Plotly.purge(spare.lastChild);
    resizes.unobserve(spare.lastChild);
    spare.remove();
  }
  while (panels.children.length < charts.length) panels.append(element("div"));
  charts.forEach((chart, index) => drawIn(panels.children[index], chart));
}

function drawIn(card, chart) {
  card.hidden = !chart;
  if (!chart || !isNews(card, chart)) return;
  const [title, aside, legend, plot] = partsOf(card);
  setText(title, chart.title);
  setText(aside, chart.aside ?? "");
  fill(legend, chart.legend ?? [], legendEntry);
  const layout = {
    ...sizeOf(plot),
    margin: { l: 44, r: 14, t: 10, b: 24 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("border"), font: { color: colour("text") } },
    xaxis: axis("x", chart.x),
    yaxis: axis("y", chart.y),
    ...chart.layout,
  };
  Plotly.react(plot, chart.traces, layout, { displayModeBar: false });
}
