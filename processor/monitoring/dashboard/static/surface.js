// The decision surface of a classifier with two features, under its latest labelled points.

import { colour, faded, seriesColour } from "./plot.js";
import { plain } from "./text.js";

// Log-odds vary smoothly where probabilities jump, so a coarse grid of them interpolates well.
function logOdds(probability) {
  const clipped = Math.min(Math.max(probability, 1e-7), 1 - 1e-7);
  return Math.log(clipped / (1 - clipped));
}

function shading({ x, y, classes }, z, index) {
  const color = seriesColour(index);
  return {
    type: "heatmap",
    x,
    y,
    z,
    zmin: logOdds(1 / classes.length),
    zmax: logOdds(0.98),
    zsmooth: "best",
    colorscale: [[0, faded(color, 0)], [1, faded(color, 0.34)]],
    showscale: false,
    hoverinfo: "skip",
  };
}

function contour({ x, y }, z, probability, line) {
  const level = logOdds(probability);
  const contours = { coloring: "none", start: level, end: level, size: 1 };
  return { type: "contour", x, y, z, autocontour: false, contours, line, showscale: false, hoverinfo: "skip" };
}

function scatter({ classes }, points, index) {
  return {
    name: plain(classes[index]),
    x: points.map(([x]) => x),
    y: points.map(([, y]) => y),
    mode: "markers",
    marker: { color: seriesColour(index), size: 7, line: { color: colour("card"), width: 1 } },
  };
}

export function surfaceChart(surface) {
  if (!surface) return null;
  const { x, y, features, classes, points } = surface;
  const grids = surface.probabilities.map((grid) => grid.map((row) => row.map(logOdds)));
  const sure = (z, index) => contour(surface, z, 0.9, { color: seriesColour(index), width: 1, dash: "3px,3px" });
  const boundary = (z) => contour(surface, z, 0.5, { color: colour("text"), width: 1.5 });
  const axis = (values, name) => ({
    range: [values[0], values.at(-1)],
    title: { text: plain(name), font: { size: 11 } },
    showgrid: false,
    automargin: false,
  });
  return {
    title: "Decision surface",
    legend: [
      ...classes.map((name, index) => [Number.isNaN(Number(name)) ? name : `class ${name}`, seriesColour(index), "dot"]),
      ["even odds", colour("text")],
      ["90% sure", colour("naive"), "dashed"],
    ],
    traces: [
      ...grids.map((z, index) => shading(surface, z, index)),
      ...grids.map(sure),
      ...grids.slice(classes.length === 2 ? 1 : 0).map(boundary),
      ...points.map((ofClass, index) => scatter(surface, ofClass, index)),
    ],
    layout: { hovermode: "closest", margin: { l: 52, r: 14, t: 10, b: 38 } },
    x: axis(x, features[0]),
    y: axis(y, features[1]),
  };
}
