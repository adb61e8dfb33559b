// A card with a table. `cells` makes a row's cells, and all but the first are numbers.

import { byId, element, isNews } from "./text.js";

export function table({ headings, rows, cells }) {
  const row = (tag, contents) => element("tr", {}, ...contents.map((content) => element(tag, {}, content)));
  const body = element("tbody", {}, ...rows.map((each) => row("td", cells(each))));
  return element("table", {}, element("thead", {}, row("th", headings)), body);
}

// With no content, the card is hidden.
export function showTable(id, content) {
  const card = byId(id);
  card.hidden = !content;
  // Left alone under a finger or a pointer that is pressing one of its links.
  if (!content || card.matches(":active") || !isNews(card, content)) return;
  const focused = card.contains(document.activeElement) && document.activeElement.href;
  card.replaceChildren(element("div", { className: "heading" }, element("h2", {}, content.title)), table(content));
  [...card.querySelectorAll("a")].find(({ href }) => href === focused)?.focus();
}
