// The whole of the page's body, for one status and one choice of filters.

import { h } from "./dom.js";
import { ofUser } from "./filters.js";
import { drainRow, runnerRow, sweepRow, troubleRow, troublesIn, waiterRow } from "./lists.js";
import { offers, tally } from "./offers.js";
import { paged } from "./paging.js";
import { hostPanel } from "./tiles.js";
import * as words from "./words.js";

const FIRST_HOSTS = 60;
const FIRST_ROWS = 6;

/** `status` is already of the chosen host. What is free is shown whoever the chosen user is. */
export function lab(status, { user, host }, now) {
  const shown = ofUser(status, user);
  const troubles = troublesIn(shown, now);
  const { queue, runners, sweeps, drains } = shown;
  const none = (sentence) => (user ? ["Nothing for ", h("bdi", user), "."] : sentence);
  const waiting = (waiter) => waiterRow(waiter, now);
  return [
    h(
      "section.where",
      h("div.heading", h("h2", "Where can I run?"), summary(status.hosts, queue, troubles, now)),
      status.hosts.length ? offers(status.hosts, now) : h("p.empty", noHosts(host)),
    ),
    status.hosts.length > 0 && devices(status, shown, user, now),
    h(
      "div.lists",
      list("queue", "Queue", queue, waiting, none("Nobody is waiting."), repeats(queue)),
      list("sweeps", "Sweeps", sweeps, sweepRow, none("No sweep is running.")),
      list(
        "troubles",
        "Needs attention",
        troubles,
        troubleRow,
        none("Nothing is stale or broken."),
      ),
      list("drains", "Drains", drains, (drain) => drainRow(drain, now)),
      list("runners", "Submitted jobs", runners, runnerRow),
    ),
  ];
}

const noHosts = (host) =>
  host
    ? ["No host is named ", h("bdi", host), "."]
    : "No host is in this pool yet; start admit-exporter on each.";

/** A warning, if one submitted job may be in the queue twice. */
function repeats(queue) {
  const jobs = queue.filter((waiter) => waiter.job);
  const places = new Set(jobs.map((waiter) => `${waiter.user} ${waiter.host}`));
  const mayRepeat = places.size > new Set(jobs.map((waiter) => waiter.user)).size;
  return mayRepeat && h("p.quiet", "A job counts on each host that it is offered to.");
}

function summary(hosts, queue, troubles, now) {
  const waiting = queue.reduce((sum, waiter) => sum + waiter.count, 0);
  const longest = queue.reduce((most, waiter) => Math.max(most, now - waiter.since), 0);
  const waits = `${words.number(waiting)} waiting, longest ${words.duration(longest)}`;
  const needs = `${words.number(troubles.length)} need${troubles.length > 1 ? "" : "s"} attention`;
  return h(
    "ul.summary",
    [...tally(hosts)].map(
      ([state, count]) =>
        count > 0 &&
        h("li.state", { key: state, "data-state": state }, `${words.number(count)} ${state}`),
    ),
    waiting > 0 && h("li", { key: "queue" }, h("a", { href: "#queue" }, waits)),
    troubles.length > 0 && h("li", { key: "troubles" }, h("a.alarm", { href: "#troubles" }, needs)),
  );
}

function devices(status, shown, user, now) {
  const waiters = new Map(status.queue.map((waiter) => [waiter.id, waiter]));
  const whole = new Map(status.hosts.map((host) => [host.host, host]));
  const most = status.hosts.reduce((most, host) => Math.max(most, host.devices.length), 0);
  return h(
    "section.devices",
    { "data-columns": String([4, 6].find((columns) => most <= columns) ?? 8) },
    h(
      "div.heading",
      h("h2", "Who holds what?"),
      h("p.quiet.key", "The bars are memory, then load. A host's name leads to its details."),
    ),
    !shown.hosts.length && h("p.empty", h("bdi", user), " is on no GPU."),
    paged("ul.hosts", "hosts", FIRST_HOSTS, shown.hosts, (host) =>
      hostPanel(whole.get(host.host), host.devices, waiters, now),
    ),
  );
}

/** A titled list. With no items it says `ifEmpty`, or else is left out. */
function list(id, title, items, draw, ifEmpty, footnote) {
  if (!items.length && !ifEmpty) return null;
  return h(
    "section",
    { key: id, id },
    h("h2", title),
    items.length ? paged("ul.rows", id, FIRST_ROWS, items, draw) : h("p.empty", ifEmpty),
    footnote,
  );
}
