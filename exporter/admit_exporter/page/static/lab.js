// The whole of the page's body, for one status and one choice of filters.

import { h } from "./dom.js";
import { ofUser } from "./filters.js";
import { drainRow, runnerRow, sweepRow } from "./lists.js";
import { offers, tally } from "./offers.js";
import { paged } from "./paging.js";
import { heldRow, requestRow, requestsIn } from "./queue.js";
import { hostPanel } from "./tiles.js";
import { kindsOf, troubleRow, troublesIn } from "./troubles.js";
import { week } from "./week.js";
import * as words from "./words.js";

const FIRST_HOSTS = 60;
const FIRST_ROWS = 6;
/** As many as a wall screen has room for. */
const FIRST_TROUBLES = 12;
const NOT_KNOWN = "Not known while Redis can't be read.";

/**
 * `status` is already of the chosen hosts, and `unknown` has the chosen names that match none.
 *
 * What is free is shown whoever the chosen user is.
 */
export function lab(status, { user, unknown, isCompact }, now) {
  const { hosts, outage } = status;
  const shown = ofUser(status, user);
  const troubles = troublesIn(shown, now);
  const requests = requestsIn(shown.queue);
  const { held, runners, sweeps, drains } = shown;
  const none = (sentence) =>
    outage ? NOT_KNOWN : user ? ["Nothing for ", h("bdi", user), "."] : sentence;
  const list = (id, title, items, draw, ifEmpty) =>
    titledList(id, title, items, (item) => draw(item, now), ifEmpty, outage);
  const attention = list(
    "troubles",
    "Needs attention",
    troubles,
    troubleRow,
    none("Nothing is stale or broken."),
  );
  const calendar = week(status, { user, isCompact }, now);
  const counts = summary(hosts, requests, held, troubles, Boolean(calendar), now);
  return [
    h(
      "section.where",
      h("div.heading", h("h2", "Where can I run?"), counts),
      (unknown.length > 0 || !hosts.length) && h("p.empty", noHosts(unknown, outage)),
      hosts.length > 0 && offers(hosts, outage, now),
    ),
    calendar,
    hosts.length > 0 && devices(status, shown, user, now),
    h(
      "div.lists",
      troubles.length > 0 && attention,
      list("queue", "Queue", requests, requestRow, none("Nobody is waiting.")),
      list("sweeps", "Sweeps", sweeps, sweepRow, none("No sweep is running.")),
      list("held", "Held jobs", held, heldRow),
      !troubles.length && attention,
      list("drains", "Drains", drains, drainRow),
      list("runners", "Submitted jobs", runners, runnerRow),
    ),
  ];
}

function noHosts(unknown, outage) {
  const names = h("bdi", unknown.join(", "));
  if (!unknown.length) return "No host is in this pool yet; start admit-exporter on each.";
  if (outage) return [names, ": not known while Redis can't be read."];
  return ["No host is named ", names, "."];
}

function summary(hosts, requests, held, troubles, hasWeek, now) {
  const count = (records) => words.number(records.reduce((sum, one) => sum + one.count, 0));
  const longest = requests.reduce((most, request) => Math.max(most, now - request.since), 0);
  const about = requests.every((request) => request.isExact) ? "" : "about ";
  const waits = `${about}${count(requests)} waiting, longest ${words.duration(longest)}`;
  const needs = `${words.number(troubles.length)} need${troubles.length > 1 ? "" : "s"} attention`;
  const link = (id, selector, text) => h("li", { key: id }, h(selector, { href: `#${id}` }, text));
  return h(
    "ul.summary",
    [...tally(hosts)].map(
      ([state, count]) =>
        count > 0 &&
        h("li.state", { key: state, "data-state": state }, `${words.number(count)} ${state}`),
    ),
    requests.length > 0 && link("queue", "a", waits),
    held.length > 0 && link("held", "a", `${count(held)} held`),
    hasWeek && link("week", "a", "bookings"),
    troubles.length > 0 && link("troubles", "a.alarm", needs),
  );
}

function devices(status, shown, user, now) {
  const waiters = new Map(status.queue.map((waiter) => [waiter.id, waiter]));
  const whole = new Map(status.hosts.map((host) => [host.host, host]));
  const most = status.hosts.reduce((most, host) => Math.max(most, host.devices.length), 0);
  const caveat = status.outage ? " here; other hosts are not known" : "";
  return h(
    "section.devices",
    { "data-columns": String([4, 6].find((columns) => most <= columns) ?? 8) },
    h(
      "div.heading",
      h("h2", "Who holds what?"),
      h("p.quiet.key", "The bars are memory, then load. A host's name leads to its details."),
    ),
    !shown.hosts.length && h("p.empty", h("bdi", user), ` is on no GPU${caveat}.`),
    paged("ul.hosts", "hosts", FIRST_HOSTS, shown.hosts, (host) =>
      hostPanel(whole.get(host.host), host.devices, waiters, now),
    ),
  );
}

/** With no items it says `ifEmpty`, or else is left out. */
function titledList(id, title, items, draw, ifEmpty, outage) {
  if (!items.length && !ifEmpty) return null;
  const isUrgent = id === "troubles" && items.length > 0;
  return h(
    isUrgent ? "section.urgent" : "section",
    { key: id, id },
    h("h2", title),
    isUrgent && kindsOf(items),
    paged("ul.rows", id, isUrgent ? FIRST_TROUBLES : FIRST_ROWS, items, draw),
    !items.length && h("p.empty", ifEmpty),
    items.length > 0 && outage && h("p.quiet", "The rest of the pool is not known."),
  );
}
