// Long text is cut short, so that it hides nothing else. A tap, a click or the Tab key opens it.

/** Let whatever is cut short take the focus, on which page.css shows it in full. */
export function offerInFull(parent) {
  const texts = [...parent.querySelectorAll(".who, .reason, .caution, .tile .alarm")];
  const isCut = (text) =>
    !text.matches(".compact .tile .detail") &&
    (text.scrollHeight > text.clientHeight + 1 || text.scrollWidth > text.clientWidth + 1);
  // All are measured before any is changed, so that the page is laid out once.
  const cut = new Set(texts.filter((text) => text.matches(":focus-within") || isCut(text)));
  for (const text of texts) {
    if (cut.has(text)) text.tabIndex = 0;
    else text.removeAttribute("tabindex");
  }
}
