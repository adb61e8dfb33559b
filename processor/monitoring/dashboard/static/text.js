// Users' text reaches the page only through `element`, `setText` and `plain`, so it stays text.

export const byId = (id) => document.getElementById(id);

// Control characters would be invisible, or would turn the text around them.
const escaped = (sign) => `\\u{${sign.codePointAt(0).toString(16)}}`;
export const visible = (text) => text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, escaped);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return node;
}

// Writing the same text again would drop a selection, and a screen reader would repeat it.
export function setText(node, text) {
  if (node.textContent !== visible(text)) node.textContent = visible(text);
}

const drawnFrom = new WeakMap();

// Whether this differs from the data that the node was last drawn from.
export function isNews(node, data) {
  const [before, now] = [drawnFrom.get(node), JSON.stringify(data)];
  drawnFrom.set(node, now);
  return before !== now;
}

// A list that has not changed is left alone, so that focus and clicks survive a refresh.
export function fill(node, items, build) {
  if (isNews(node, items)) node.replaceChildren(...items.map(build));
}

// Plotly reads a subset of HTML in every label.
export const plain = (text) => visible(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export const count = (value) => Math.round(value).toLocaleString("en");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (value) => (value === null ? "–" : `${(100 * value).toFixed(1)}%`);

export function duration(seconds) {
  const [size, unit] = [[86_400, "days"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
}

export function figure(value) {
  if (value === null) return "–";
  const extreme = value !== 0 && (Math.abs(value) >= 1e7 || Math.abs(value) < 1e-4);
  const notation = extreme ? "scientific" : "standard";
  const digits = value === 0 ? {} : { minimumSignificantDigits: 3, maximumSignificantDigits: 3 };
  return value.toLocaleString("en", { notation, ...digits });
}
