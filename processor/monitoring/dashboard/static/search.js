// The search for a key, a series or an entity.

import { at, go } from "./address.js";
import { get } from "./server.js";
import { byId, count, counted, element, named } from "./text.js";

const SHARED_START = 24; // characters, past which a start that all matches share is left out

const [form, field, list] = ["search", "find-name", "matches"].map(byId);
const scope = { stream: "", key: null, keys: 0, series: 0, entities: [] };

function find(text, skip = 0) {
  const query = at({ stream: scope.stream, key: scope.key, text, skip }).slice(1);
  return get("search", query).catch(() => ({ count: 0, matches: [] }));
}

// Takes what has become known of the stream.
export function showSearch(news) {
  if (news.stream !== undefined && news.stream !== scope.stream) Object.assign(scope, { series: 0, entities: [] });
  const { keys, series, entities } = Object.assign(scope, news);
  const kinds = [keys && counted(keys, "key"), series > 1 && `${count(series)} series`, ...entities].filter(Boolean);
  form.hidden = !kinds.length;
  field.placeholder = `Search ${kinds.join(", ")}`;
}

function choose(address) {
  field.value = "";
  field.blur();
  list.hidden = true;
  go(at({ stream: scope.stream, ...address }));
}

function sharedLength(names) {
  const [first] = names;
  let length = 0;
  while (length < first.length && names.every((name) => name[length] === first[length])) length += 1;
  return names.length > 1 && length > SHARED_START ? length - SHARED_START / 2 : 0;
}

function showMatches(text, total, matches) {
  const cut = matches.length && sharedLength(matches.map(({ name }) => name));
  const button = (onclick, ...content) => element("button", { type: "button", onclick }, ...content);
  const option = ({ name, kind, address }) =>
    button(() => choose(address), named(cut ? `…${name.slice(cut)}` : name), ...(kind === "key" ? [] : [element("small", {}, kind)]));
  async function showMore() {
    const next = await find(text, matches.length);
    if (text !== field.value) return;
    showMatches(text, next.count, [...matches, ...next.matches]);
    list.children[matches.length]?.focus();
  }
  const more = matches.length < total ? [button(showMore, element("i", {}, `Show more of ${count(total)}`))] : [];
  const none = element("p", {}, scope.keys ? "None is known. Press Enter to wait for such a key." : "None is known.");
  list.replaceChildren(...(total ? matches.map(option) : [none]), ...more);
  list.hidden = false;
}

let isSuggesting = false;

// One request at a time, since each goes through every name and they would queue behind one another.
async function suggest() {
  if (isSuggesting) return;
  isSuggesting = true;
  const text = field.value;
  const { count: total, matches } = await find(text);
  isSuggesting = false;
  if (text !== field.value) await suggest();
  else if (document.activeElement === field) showMatches(text, total, matches);
}

async function submit(event) {
  event.preventDefault();
  const [text, trimmed] = [field.value, field.value.trim()];
  if (!trimmed) return;
  const { matches } = await find(text);
  const exact = matches.filter(({ name }) => name === text);
  const alike = matches.filter(({ name }) => name.toLowerCase() === trimmed.toLowerCase());
  const only = [exact, alike, matches].find((some) => some.length === 1)?.[0];
  if (only || (scope.keys && !matches.length)) choose(only?.address ?? { key: trimmed });
}

function steer(event) {
  const stops = [field, ...list.querySelectorAll("button")];
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") list.hidden = true;
  if (!move) return;
  event.preventDefault();
  stops[stops.indexOf(event.target) + move]?.focus();
}

field.addEventListener("input", suggest);
field.addEventListener("focus", suggest);
form.addEventListener("keydown", steer);
form.addEventListener("submit", submit);
document.addEventListener("click", ({ target }) => {
  if (!form.contains(target)) list.hidden = true;
});
