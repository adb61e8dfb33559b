// All that comes from a stream's state: its series, its entities and its late labels.

import { chosen } from "./address.js";
import { showEntity, showEvents } from "./entities.js";
import { showLabels } from "./labels.js";
import { showSearch } from "./search.js";
import { showSeries } from "./series.js";
import { byId, count, setText } from "./text.js";

function noticeOf({ trouble, records_read: read, series, entity }, address) {
  if (trouble) return trouble;
  if (Number.isInteger(read)) return `Reading the stream's state: ${count(read)} records so far…`;
  if (series === null && address.has("series")) return `The stream has no series “${address.get("series")}”.`;
  if (entity === null) return `The stream knows no ${address.get("entity")} “${address.get("value")}”.`;
  return series?.times.length === 0 ? "This series has no value yet." : "";
}

export function showStored(stored, view) {
  const [address, notice] = [chosen(), byId("stored-notice")];
  setText(notice, noticeOf(stored, address));
  notice.hidden = !notice.textContent;
  // Without a period, the series are only one of the things that the model goes by.
  byId("series").classList.toggle("later", !view.settings?.period && !address.has("series"));
  showSeries(stored, view.stream);
  showEntity(stored.entity, view, address.get("entity"));
  showEvents(stored.events, view);
  showLabels(stored.labels, view);
  if ("searchable" in stored) showSearch(stored.searchable);
}
