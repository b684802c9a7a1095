// The page's start: it joins the feed, the filters and the drawing.

import { h, patch } from "./dom.js";
import { follow } from "./feed.js";
import { addressWith, chosen, isHost, meant, namesIn, onHosts, usersIn } from "./filters.js";
import { lab } from "./lab.js";
import { offerInFull } from "./long_text.js";
import { tally } from "./offers.js";
import { showMore } from "./paging.js";
import { pick } from "./week.js";
import { counted, duration, number } from "./words.js";

const MOST_FULL_TILES = 64;
const element = (id) => document.getElementById(id);

let latest = null;
let failure = "";
let headline = "";

function draw() {
  if (!latest) return;
  const focused = document.activeElement;
  const { hosts } = latest.status;
  const users = usersIn(latest.status);
  const user = meant(chosen("user"), users);
  const known = hosts.map((host) => host.host);
  const names = namesIn(chosen("host"), known);
  const status = onHosts(latest.status, names);
  const unknown = names.filter((name) => !known.some((host) => isHost(name, host)));
  const isOne = status.hosts.length === 1 && !unknown.length;
  fillFilter("user", users, user);
  fillFilter("host", known, names.length && isOne ? status.hosts[0].host : names.join(","));
  const isLarge = !user && devicesOf(status.hosts) > MOST_FULL_TILES;
  const isCompact = chosen("view") ? chosen("view") === "compact" : isLarge;
  element("compact").checked = isCompact;
  element("lab").classList.toggle("compact", isCompact);
  patch(element("lab"), lab(status, { user, unknown, isCompact }, latest.readAt));
  offerInFull(element("lab"));
  const scope = latest.isOfPool ? counted(hosts.length, "host") : "This host alone";
  patch(element("scope"), [`${scope} · ${counted(devicesOf(hosts), "device")}`]);
  headline = status.outage ? "Not known" : `${number(tally(status.hosts).get("free"))} free`;
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true }); // it was moved
}

const devicesOf = (hosts) => hosts.reduce((sum, host) => sum + host.devices.length, 0);

/** Offer these names in a filter. The chosen one stays even if it has left. */
function fillFilter(id, names, name) {
  const values = [...new Set(["", ...names, name])];
  const option = (value) => h("option", { key: value, value }, value || "All");
  patch(element(id), values.map(option));
  if (element(id).value !== name) element(id).value = name;
}

/** The notice has no figure that ticks, since a screen reader reads it out at each change. */
function drawFreshness() {
  const doubt = failure || (latest?.isOld ? "The exporter has not answered for a while." : "");
  const upshot = latest ? "What is shown is old, and may no longer be true." : "";
  patch(element("notice"), [
    doubt && h("p.lost", h("b", doubt), ` ${upshot} Trying again.`),
    latest?.status.outage &&
      h("p", h("b", "Redis can't be read."), " This is one host alone, and not the whole pool."),
  ]);
  patch(element("age"), [latest ? `Updated ${duration(latest.age)} ago` : "No data yet"]);
  document.body.classList.toggle("old", Boolean(doubt));
  const news = doubt ? "No answer" : latest && headline;
  document.title = news ? `${news} · admit` : "admit";
}

function choose(name, value) {
  history.pushState(null, "", addressWith(name, value));
  draw();
}

for (const id of ["user", "host"]) {
  element(id).addEventListener("change", (event) => choose(id, event.target.value));
}
element("compact").addEventListener("change", (event) => {
  choose("view", event.target.checked ? "compact" : "full");
});
element("lab").addEventListener("click", (event) => {
  const target = event.target.closest("[data-more], [data-entry], [data-host]");
  const { more, entry, host } = target?.dataset ?? {};
  if (more) {
    showMore(more);
    draw();
  } else if (entry) {
    pick(entry);
    draw();
    document.querySelector('.entry[data-look="picked"]')?.scrollIntoView({ block: "nearest" });
  } else if (host && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    choose("host", host);
    scrollTo(0, 0);
  }
});
addEventListener("popstate", draw);
addEventListener("resize", () => offerInFull(element("lab")));
setInterval(drawFreshness, 1000);
follow((answer, whyNot) => {
  failure = whyNot;
  if (answer) {
    latest = answer;
    draw();
  }
  drawFreshness();
});
