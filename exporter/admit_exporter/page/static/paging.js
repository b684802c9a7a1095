// Long lists are drawn only in part, since a browser would freeze on 8,000 tiles.

import { h } from "./dom.js";
import { number } from "./words.js";

const STEP = 50;
/** By list, how many items the viewer has asked for beyond its first. */
const extra = new Map();

export const showMore = (list) => extra.set(list, (extra.get(list) ?? 0) + STEP);

/** The first items of a list, each drawn by `draw`, and a button for more if there are more. */
export function paged(selector, list, first, items, draw) {
  const shown = items.slice(0, first + (extra.get(list) ?? 0));
  const hidden = items.length - shown.length;
  const words = hidden > STEP ? `Show ${STEP} of ${number(hidden)} more` : `Show ${hidden} more`;
  return [
    shown.length > 0 && h(selector, shown.map(draw)),
    hidden > 0 && h("button.more", { type: "button", "data-more": list }, words),
  ];
}
