// Users' text reaches the page only through `element`, `setText` and `plain`, so it stays text.

export const byId = (id) => document.getElementById(id);

// Control characters would be invisible, or would turn the text around them.
const escaped = (sign) => `\\u{${sign.codePointAt(0).toString(16)}}`;
export const visible = (text) => text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, escaped);

// A name that differs from another only by a space at either end can be told from it.
export const named = (name) => name.replace(/^ +| +$/g, (spaces) => "␣".repeat(spaces.length));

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

// The keyboard's focus goes to the link with the same id or address, or else to the one in its place.
export function replace(node, children) {
  const links = () => [...node.querySelectorAll("a")];
  const { href, id } = document.activeElement;
  const place = links().indexOf(document.activeElement);
  node.replaceChildren(...children);
  if (place < 0) return;
  const same = links().find((link) => (id ? link.id === id : link.href === href));
  (same ?? links()[place] ?? links().at(-1))?.focus({ preventScroll: true });
}

// A list that has not changed is left alone, so that focus and clicks survive a refresh.
export function fill(node, items, build) {
  if (isNews(node, items)) replace(node, items.map(build));
}

// Plotly reads a subset of HTML in every label.
export const plain = (text) => visible(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export const count = (value) => Math.round(value).toLocaleString("en");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const moment = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 16).replace("T", " ");

const magnitude = (value) => Math.floor(Math.log10(value));

// Near 0% and 100% it has more digits, so that it is not taken for either.
export function percent(value) {
  if (value === null) return "–";
  const gap = 100 * Math.min(Math.abs(value), Math.abs(1 - value));
  return `${(100 * value).toFixed(gap > 5e-5 && gap < 1 ? Math.min(1 - magnitude(gap), 4) : 1)}%`;
}

export function duration(seconds) {
  const [size, unit] = [[86_400, "days"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Number((seconds / size).toFixed(size > 60 && seconds < 10 * size ? 1 : 0))} ${unit}`;
}

// Three digits, and more to show a difference of `resolution`, the units, or a small gap below 1.
export function figure(value, resolution = Infinity) {
  if (value === null || value === 0) return value === null ? "–" : "0";
  const size = Math.abs(value);
  const finest = Math.min(resolution || Infinity, size < 1e12 ? 1 : Infinity, size < 1 - 1e-9 ? 1 - size : Infinity);
  const digits = Math.min(Math.max(magnitude(size) - magnitude(finest) + 1, 3), 14);
  const notation = size >= 1e12 || size < 1e-4 ? "scientific" : "standard";
  return value.toLocaleString("en", { notation, minimumSignificantDigits: digits, maximumSignificantDigits: digits });
}

export const signed = (value) => `${value > 0 ? "+" : ""}${figure(value)}`;

// With the digits that tell them apart.
export function figures(values) {
  const sorted = [...new Set(values)].sort((a, b) => a - b);
  const gap = Math.min(...sorted.slice(1).map((value, at) => value - sorted[at]));
  return values.map((value) => figure(value, gap / 10));
}
