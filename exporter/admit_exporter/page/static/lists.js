// The lists beside the tiles: the queue, submitted jobs, sweeps, troubles and drains.

import { h } from "./dom.js";
import { hostLink } from "./filters.js";
import { troubleOf } from "./tiles.js";
import * as words from "./words.js";

export function waiterRow(waiter, now) {
  const facts = words.dotted(
    waiter.count > 1 && `and ${words.number(waiter.count - 1)} more like it`,
    waiter.priority !== "normal" && `${waiter.priority} priority`,
    waiter.preemptible && "preemptible",
    waiter.start_by >= now + 1 && `could start within ${words.duration(waiter.start_by - now)}`,
  );
  return row(
    waiter.id,
    words.named(waiter.user, waiter.name),
    words.duration(now - waiter.since),
    h("p", `wants ${waiter.wants} on `, hostLink(waiter.host), facts.length > 0 && " · ", facts),
    h("p.quiet.reason", waiter.reason),
  );
}

export function runnerRow({ user, host, queued, running, silent }) {
  return row(
    `${user} ${host}`,
    [words.named(user), " on ", hostLink(host)],
    silent && h("span.alarm", "silent"),
    h("p.quiet", `${words.number(queued)} queued, ${words.number(running)} running`),
  );
}

export function sweepRow(sweep) {
  const states = ["done", "failed", "running", "pending"].filter((state) => sweep[state]);
  const total = states.reduce((sum, state) => sum + sweep[state], 0);
  const counts = states.map((state) => `${words.number(sweep[state])} ${state}`);
  return row(
    `${sweep.user} ${sweep.name}`,
    words.named(sweep.user, sweep.name),
    `${words.number(sweep.done + sweep.failed)} of ${words.number(total)}`,
    h(
      "p.bar",
      states.map((state) => h(`span.${state}`, { fill: sweep[state] / total })),
    ),
    h("p.quiet", words.dotted(...counts)),
  );
}

export function drainRow(drain, now) {
  const what = drain.devices ? `GPU ${drain.devices.join(", ")}` : "every GPU";
  return row(
    `${drain.host} ${drain.since}`,
    [hostLink(drain.host), " ", what],
    words.duration(now - drain.since),
    h(
      "p.quiet.reason",
      words.dotted(drain.reason, drain.fault ? "after a fault" : `by ${drain.user}`),
    ),
  );
}

export function troubleRow({ key, host, devices, kind, what }) {
  const place = [hostLink(host), devices.length > 0 && ` ${words.labelsOf(devices)}`];
  return row(key, place, h("span.alarm", kind), h("p.reason", what));
}

/** What someone should look at. One lease's trouble, or one fault, is listed once for a host. */
export function troublesIn(status, now) {
  const found = new Map();
  const note = (host, device, kind, identity, what) => {
    const key = `${host} ${kind} ${identity}`;
    if (!found.has(key)) found.set(key, { key, host, devices: [], kind, what });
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
  return [...found.values()];
}

/** Each of a device's troubles: its kind, what tells it from others of that kind, and its words. */
function* troublesOn(device) {
  if (device.state === "unhealthy") yield ["unhealthy", device.reason, device.reason];
  for (const lease of device.leases) {
    const who = words.named(lease.user, lease.name);
    const id = [" ", h("code.quiet", lease.job ?? lease.id)]; // what `admit cancel` takes
    if (lease.stale) yield ["stale", lease.id, [who, ": ", words.staleness(lease), id]];
    if (lease.over_share) yield ["over its share", lease.id, [who, " ", words.overrun(lease), id]];
  }
  for (const { pid, user, program } of device.leases.length ? device.strangers : []) {
    const who = words.named(user ?? "unknown user", program);
    yield [
      "intruder",
      pid,
      [who, ` (pid ${pid}) is on `, words.named(device.leases[0].user), "'s GPU"],
    ];
  }
}

function row(key, title, figure, ...lines) {
  return h("li", { key }, h("p.top", h("span.who", title), " ", h("span.figure", figure)), lines);
}
