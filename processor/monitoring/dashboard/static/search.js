// The search for a key.

import { at, go } from "./address.js";
import { get } from "./server.js";
import { byId, counted, element } from "./text.js";

const [form, field, matches] = ["search", "key", "matches"].map(byId);
let stream = "";

const find = (search) => get("keys", new URLSearchParams({ stream, search })).catch(() => []);

export function showSearch(view) {
  stream = view.stream;
  form.hidden = !view.key_count;
  field.placeholder = `Search ${counted(view.key_count, "key")}`;
}

function choose(key) {
  field.value = "";
  field.blur();
  matches.hidden = true;
  go(at({ stream, key }));
}

async function suggest() {
  const text = field.value;
  const keys = await find(text);
  if (text !== field.value || document.activeElement !== field) return;
  const match = (key) => element("button", { type: "button", onclick: () => choose(key) }, key);
  const none = element("p", {}, "No such key has reported lately. Press Enter to wait for it.");
  matches.replaceChildren(...(keys.length ? keys.map(match) : [none]));
  matches.hidden = false;
}

async function submit(event) {
  event.preventDefault();
  const text = field.value;
  if (!text) return;
  const keys = await find(text);
  const same = keys.filter((key) => key.toLowerCase() === text.toLowerCase());
  choose([same, keys].find((some) => some.length === 1)?.[0] ?? text);
}

function steer(event) {
  const stops = [field, ...matches.querySelectorAll("button")];
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") matches.hidden = true;
  if (!move) return;
  event.preventDefault();
  stops[stops.indexOf(event.target) + move]?.focus();
}

field.addEventListener("input", suggest);
field.addEventListener("focus", suggest);
form.addEventListener("keydown", steer);
form.addEventListener("submit", submit);
document.addEventListener("click", ({ target }) => {
  if (!form.contains(target)) matches.hidden = true;
});
