// A card with a table. `cells` makes a row's cells, and all but the first are numbers.

import { byId, element, isNews, replace, setText } from "./text.js";

export function table({ headings, rows, cells, classOf = () => "" }) {
  const row = (tag, contents, className = "") => element("tr", { className }, ...contents.map((content) => element(tag, {}, content)));
  const body = element("tbody", {}, ...rows.map((each) => row("td", cells(each), classOf(each))));
  return element("table", {}, element("thead", {}, row("th", headings)), body);
}

// With no content, the card is hidden. Its `note` says how to read the table.
export function showTable(id, content) {
  const card = byId(id);
  card.hidden = !content;
  // Left alone under a finger or a pointer that is pressing one of its links.
  if (!content || card.matches(":active") || !isNews(card, content)) return;
  if (!card.firstChild) {
    const heading = element("div", { className: "heading" }, element("h2"));
    card.append(heading, element("div", { className: "rows" }), element("p", { className: "note" }));
  }
  setText(card.querySelector("h2"), content.title);
  replace(card.children[1], content.rows.length ? [table(content)] : []);
  setText(card.lastChild, content.note ?? "");
}
