// "Needs attention": what someone should look at.

import { h } from "./dom.js";
import { hostLink } from "./filters.js";
import { row } from "./lists.js";
import { troubleOf } from "./tiles.js";
import * as words from "./words.js";

// Nobody presses a wall screen's button for more, so what stops the most work comes first.
const KINDS = [
  ...["gave up", "silent", "no GPU", "unhealthy", "silent runner", "all failed"],
  ...["intruder", "over its share", "stale", "no exporter"],
];
const SURELY_SEEN = 3;

export function troubleRow({ key, title, host, devices, kind, what, id }) {
  const place = [host && hostLink(host), devices.length > 0 && ` ${words.labelsOf(devices)}`];
  return row(key, title ?? place, h("span.alarm", kind), words.withId(h("p.reason", what), id));
}

/** One lease's trouble, or one fault, is listed once for a host. */
export function troublesIn(status, now) {
  const found = new Map();
  const note = (host, device, kind, identity, what, id) => {
    const key = `${host} ${kind} ${identity}`;
    if (!found.has(key)) found.set(key, { key, host, devices: [], kind, what, id });
    if (device) found.get(key).devices.push(device);
  };
  for (const host of status.hosts) {
    const [kind, what] = troubleOf(host, now) ?? [];
    if (kind) note(host.host, null, kind, "", what);
    for (const device of host.devices) {
      for (const trouble of troublesOn(device)) note(host.host, device, ...trouble);
    }
  }
  for (const { user, host, silent_seconds } of status.runners.filter((runner) => runner.silent)) {
    note(host, null, "silent runner", user, [
      words.named(user),
      `'s queued jobs may not start. Silent for ${words.duration(silent_seconds)}; `,
      h("code", "admit jobs"),
      " there restarts it",
    ]);
  }
  const sweeps = status.sweeps.map((sweep) => troubleOfSweep(sweep, now)).filter(Boolean);
  const rank = (trouble) => KINDS.indexOf(trouble.kind);
  return [...sweeps, ...found.values()].sort((a, b) => rank(a) - rank(b));
}

/** One that has given up on some host, or that has finished with no success. */
function troubleOfSweep({ user, name, state, done, reason, heard_at, gave_up_on }, now) {
  const kind = gave_up_on.length ? "gave up" : state === "finished" && !done && "all failed";
  const when = state === "running" ? "the sweep still runs" : words.ago(heard_at, now);
  const title = words.named(user, `sweep ${name}`);
  const what = words.dotted(reason, when);
  return kind && { key: `sweep ${user} ${name}`, title, devices: [], kind, what };
}

/** A count of each kind, for a list that may be longer than the screen. */
export function kindsOf(troubles) {
  const count = (kind) => troubles.filter((trouble) => trouble.kind === kind).length;
  const counts = KINDS.filter(count).map((kind) =>
    words.unbroken(`${words.number(count(kind))} ${kind}`),
  );
  return troubles.length > SURELY_SEEN && h("p.kinds", words.dotted(...counts));
}

/**
 * Each of a device's troubles: its kind, what tells it from others of that kind, its words, and
 * what to end it by. The words have the name last, so that a long one hides nothing.
 */
function* troublesOn(device) {
  if (device.state === "unhealthy") yield ["unhealthy", device.reason, device.reason];
  for (const lease of device.leases) {
    const who = words.named(lease.user, lease.name);
    const id = lease.job ?? lease.id;
    if (lease.stale) yield ["stale", lease.id, [words.staleness(lease), ": ", who], id];
    if (lease.over_share) yield ["over its share", lease.id, [words.overrun(lease), ": ", who], id];
  }
  for (const { pid, user, program } of device.leases.length ? device.strangers : []) {
    const who = words.named(user ?? "unknown user", program);
    const whose = words.named(device.leases[0].user);
    yield ["intruder", pid, ["on ", whose, "'s GPU: ", who], `pid ${pid}`];
  }
}
