// The address alone says what is shown, so every view can be shared, and Back returns to the last.

import { element } from "./text.js";

export const chosen = () => new URLSearchParams(location.search);

// An address with these parts, less any that is null.
export const at = (parts) => `?${new URLSearchParams(Object.entries(parts).filter(([, value]) => value !== null))}`;

export const amended = (parts) => at({ ...Object.fromEntries(chosen()), ...parts });

export function go(address, how = "pushState") {
  if (address === location.search) return;
  history[how](null, "", address);
  dispatchEvent(new Event("popstate"));
}

// To a view of its own, or with `amend` to this one with some parts changed.
export function link(parts, text, { amend = false, ...properties } = {}) {
  const address = () => (amend ? amended(parts) : at(parts));
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(address());
    if (!amend) scrollTo(0, 0);
  };
  return element("a", { href: address(), onclick, ...properties }, text);
}
