// "The coming week": a row for each host, with its bookings drawn to scale and then in words.

import * as calendar from "./calendar.js";
import { h } from "./dom.js";
import { hostLink } from "./filters.js";
import { paged } from "./paging.js";
import { owned } from "./terms.js";
import * as words from "./words.js";

const FIRST_HOSTS = 6;
const FIRST_ENTRIES = 3;
const FIRST_ENTRIES_IF_COMPACT = 1;
const HUES = 6;
const HOW_TO_BOOK = "admit reserve -n 2 --begin 'tomorrow 09:00' --for 4h";

let picked = null;

/** Mark the entry whose block was tapped, and list it even if it is not among its host's first. */
export const pick = (id) => (picked = id);

/**
 * Nothing, unless something is booked. With a user it lists only what concerns them, and draws the
 * rest of those hosts' entries faintly.
 */
export function week(status, { user, isCompact }, now) {
  if (!status.bookings.length) return null;
  const days = calendar.daysFrom(now);
  const [start, end] = [days[0][0], days.at(-1)[1]];
  const across = (from, until) => ({
    left: (from - start) / (end - start),
    width: (until - from) / (end - start),
  });
  const concernsUser = (entry) =>
    !user || entry.kind === "drain" || [entry, ...entry.blocked_by].some((e) => e.user === user);
  const every = status.hosts.map((host) => ({ host, entries: entriesOf(host, status, now) }));
  const reserved = every.flatMap((row) => row.entries).filter((entry) => entry.kind !== "drain");
  const users = [...new Set(reserved.map((entry) => entry.user))].sort();
  const hueOf = (entry) =>
    entry.kind === "drain" ? "drain" : String(users.indexOf(entry.user) % HUES);
  const fewest = isCompact ? FIRST_ENTRIES_IF_COMPACT : FIRST_ENTRIES;
  const view = { days, start, end, now, across, concernsUser, hueOf, fewest };

  const isBooked = (row) => row.entries.some((entry) => entry.isBooking && concernsUser(entry));
  const rows = user ? every.filter(isBooked) : every;
  if (!rows.length) return null;
  if (rows.length > FIRST_HOSTS) rows.sort((a, b) => isBooked(b) - isBooked(a));
  return h(
    "section.week",
    { id: "week" },
    h(
      "div.heading",
      h("h2", "The coming week"),
      h("p.quiet", `Times in ${calendar.zone()}. The red line is now.`),
      h("p.quiet", "To book: ", h("code", HOW_TO_BOOK)),
    ),
    h(
      "div.sheet",
      h("div.days", { "aria-hidden": "true" }, h("div.scale", days.map(dayName(view)))),
      paged("ul", "week", FIRST_HOSTS, rows, (row) => hostRow(row, view)),
    ),
    status.outage && h("p.quiet", "The rest of the pool is not known."),
  );
}

/**
 * A host's bookings and windows, the soonest first. Its plain reservations and drains are among
 * them, since those cards can't be booked meanwhile either.
 */
function entriesOf(host, status, now) {
  const isHere = (record) => record.host === host.host;
  const entries = new Map(
    status.bookings.filter(isHere).map((booking) => [booking.id, { ...booking, isBooking: true }]),
  );
  const windows = [...entries.values()].filter((e) => e.kind === "drain" && e.begins_at <= now);
  for (const { devices, user, reason, since, until, fault } of status.drains.filter(isHere)) {
    if (fault || windows.some((one) => one.until === until && one.name === reason)) continue;
    const id = `drain ${since}`;
    const terms = { devices, user, name: reason, begins_at: Math.min(since, now), until };
    entries.set(id, { id, kind: "drain", blocked_by: [], ...terms });
  }
  for (const device of host.devices) {
    for (const { id, kind, user, name, started_at, until, parent } of device.leases) {
      if (kind !== "reservation" || parent || entries.get(id)?.isBooking) continue;
      const devices = [...(entries.get(id)?.devices ?? []), device.label];
      const terms = { devices, user, name, begins_at: Math.min(started_at ?? now, now), until };
      entries.set(id, { id, kind, blocked_by: [], ...terms });
    }
  }
  return [...entries.values()].sort((a, b) => a.begins_at - b.begins_at);
}

const dayName =
  ({ across }) =>
  ([from, until], index) =>
    h(
      index ? "p" : "p.today",
      { box: across(from, until) },
      h("span", calendar.weekday(from)),
      " ",
      h("span", calendar.dayOfMonth(from)),
    );

function hostRow({ host, entries }, view) {
  const { days, start, end, now, across } = view;
  const listed = entries.filter(view.concernsUser);
  const first = Math.max(view.fewest, listed.findIndex((entry) => entry.id === picked) + 1);
  const isLate = (entry) => entry.begins_at >= end;
  const late = listed.filter(isLate).length;
  return h(
    "li.row",
    { key: host.host },
    h(
      "div.name",
      h("h3", hostLink(host.host)),
      owned(host) && h("p.terms.reason", owned(host)),
      !entries.length && h("p.quiet", "nothing booked"),
      late > 0 && h("p.quiet", `${words.number(late)} after this week`),
    ),
    h(
      entries.length ? "div.track" : "div.track.bare",
      { "aria-hidden": "true" },
      days.map((day) => h("span.day", { box: across(...day) })),
      entries.filter((entry) => !isLate(entry)).map((entry) => blocks(entry, host, view)),
      h("span.past", { box: across(start, now) }),
    ),
    h(
      "div.entries",
      paged("ul", `week ${host.host}`, first, listed, (entry) => line(entry, host, view)),
    ),
  );
}

/** Time runs across, and the host's devices down. So an entry is a block for each run of devices. */
function blocks(entry, host, { start, end, across, concernsUser, hueOf }) {
  const labels = [...new Set([...host.devices.map((d) => d.label), ...(entry.devices ?? [])])];
  const places = (entry.devices ?? labels).map((label) => labels.indexOf(label));
  const time = across(Math.max(entry.begins_at, start), Math.min(entry.until ?? end, end));
  const marks = {
    key: entry.id,
    "data-entry": entry.id,
    "data-hue": hueOf(entry),
    "data-look": entry.id === picked ? "picked" : concernsUser(entry) ? "" : "faint",
  };
  const count = labels.length || 1; // a host with no exporter lists no device
  return words.runs(places.length ? places : [0]).map(([first, last]) => {
    const box = { ...time, top: first / count, height: (last - first + 1) / count };
    return h("span.block", { ...marks, box }, entry.kind !== "drain" && h("bdi", entry.user));
  });
}

function line(entry, host, { now, hueOf }) {
  const { id, kind, user, name, devices, begins_at, until, blocked_by } = entry;
  const what =
    kind === "drain"
      ? [h("b", "maintenance"), name && [" ", h("bdi", name)]]
      : words.named(user, name);
  const others = blocked_by.map((lease, index) => [
    index > 0 && ", ",
    words.named(lease.user, lease.name),
    lease.ends_by && ` (until ${calendar.when(lease.ends_by, now)})`,
  ]);
  return h(
    "li.entry",
    { key: id, "data-hue": hueOf(entry), "data-look": id === picked ? "picked" : "" },
    h(
      "p.who",
      h("span.when", calendar.span(begins_at, until, now)),
      " ",
      words.dotted(what, cardsOf(devices, host)),
      entry.isBooking && [" ", h("code.quiet.unbroken", id)],
    ),
    others.length > 0 &&
      h("p.caution", begins_at <= now ? "Still there: " : "May still be there: ", others),
  );
}

function cardsOf(labels, host) {
  if (!labels?.length) return "every GPU";
  if (labels.length === 1) return words.unbroken(`GPU ${labels[0]}`);
  if (labels.length === host.devices.length) return words.unbroken(`all ${labels.length} GPUs`);
  return [words.unbroken(`${labels.length} GPUs`), ` (${words.ranges(labels)})`];
}
