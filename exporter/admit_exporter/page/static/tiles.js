// The hosts, with a tile for each device.

import { when } from "./calendar.js";
import { h } from "./dom.js";
import { hostLink } from "./filters.js";
import { owned } from "./terms.js";
import * as words from "./words.js";

// Shorter pauses are ordinary: an evaluation, or a checkpoint.
const IDLE_WORTH_SHOWING = 120;
const AGE_WORTH_SHOWING = 30;
const MOST_STRANGERS_SHOWN = 3;

/** `devices` are those of the host's that pass the filter, and `waiters` the queue by id. */
export function hostPanel(host, devices, waiters, now) {
  const models = new Set(host.devices.map(words.modelOf));
  const free = host.devices.filter((device) => words.stateOf(device) === "free").length;
  const trouble = troubleOf(host, now);
  const about = words.dotted(
    models.size === 1 && [...models][0],
    now - host.read_at >= AGE_WORTH_SHOWING && `read ${words.duration(now - host.read_at)} ago`,
    host.simulated && "simulated",
    host.version && `admit ${host.version}`,
  );
  return h(
    "li.host",
    { key: host.host },
    h(
      "div.heading",
      h("h3", hostLink(host.host)),
      trouble ? h("p.alarm", trouble.join(": ")) : h("p", `${free} of ${host.devices.length} free`),
      owned(host) && h("p.terms.reason", owned(host)),
      !trouble && h("p.quiet", about),
    ),
    devices.length > 0 &&
      h(
        "ul.tiles",
        devices.map((device) => tile(device, models.size > 1, waiters, now)),
      ),
  );
}

/** If a host's devices are not known, a short name for that and an explanation. */
export function troubleOf(host, now) {
  if (host.read_at === null) return ["no exporter", "only its leases and waiters are known"];
  if (host.silent) {
    return [
      "silent",
      `no word for ${words.duration(now - host.read_at)}; it or its exporter is down`,
    ];
  }
  return host.devices.length ? null : ["no GPU", "none can be read"];
}

function tile(device, withModel, waiters, now) {
  const state = words.stateOf(device);
  const { leases, strangers, memory_used_bytes: used, memory_total_bytes: total } = device;
  const load = device.utilization_ratio;
  const keeper = waiters.get(device.kept_for);
  const room = words.roomOf(device);
  const unshown = strangers.length - MOST_STRANGERS_SHOWN;
  const saysWhy = state !== "leased" && !(state === "busy" && strangers.length);
  const memory = total && `${used === null ? "?" : words.size(used)}/${words.size(total)}`;
  return h(
    "li.tile",
    { key: device.uuid, "data-state": state },
    h(
      "p.top",
      h("b", device.index !== null && h("span.detail", "GPU "), device.label),
      " ",
      h("span.state", state),
    ),
    withModel && h("p.quiet.detail", words.modelOf(device)),
    leases.map((lease) => holder(lease, now)),
    keeper && h("p.who", h("span.detail", "for "), words.named(keeper.user, keeper.name)),
    strangers.slice(0, MOST_STRANGERS_SHOWN).map((one) => stranger(one, leases.length > 0, now)),
    unshown > 0 && h("p.quiet", `and ${unshown} more`),
    saysWhy && device.reason && h("p.reason.detail", device.reason),
    room && h("p.room", `room: ${room}`),
    device.booked_from && booked(state, when(device.booked_from, now)),
    h(
      "div.gauges",
      gauge("Mem", total ? used / total : 0, memory || "?"),
      gauge("Load", load ?? 0, load === null ? "?" : `${Math.round(load * 100)}%`),
    ),
  );
}

/** A compact tile shows it only for a free device, which would otherwise seem free for good. */
const booked = (state, moment) =>
  state === "free"
    ? h("p.terms", h("span.detail", "free "), "until ", words.unbroken(moment))
    : h("p.quiet.detail", "booked from ", words.unbroken(moment));

function holder(lease, now) {
  const facts = words.dotted(
    lease.until
      ? `reserved, ${words.duration(lease.until - now)} left`
      : lease.started_at && words.duration(now - lease.started_at),
    !lease.until && lease.ends_by && `ends within ${words.duration(lease.ends_by - now)}`,
    lease.share_bytes && `share ${words.size(lease.share_bytes)}`,
    lease.preemptible && "preemptible",
    lease.parent && "nested",
  );
  const isQuiet = lease.stale !== "idle" && lease.idle_seconds >= IDLE_WORTH_SHOWING;
  return h(
    "div.holder",
    { key: lease.id },
    h("p.who", words.named(lease.user, lease.name)),
    h("p.quiet.detail", facts),
    lease.stale && h("p.alarm", "stale", h("span.detail", ": ", words.staleness(lease))),
    lease.over_share &&
      h("p.alarm", "over", h("span.detail", " its share: ", words.overrun(lease))),
    isQuiet && h("p.caution.detail", `idle for ${words.duration(lease.idle_seconds)}`),
    lease.note && h("p.caution.detail", lease.note),
  );
}

function stranger(process, isIntruder, now) {
  const facts = words.dotted(
    `pid ${process.pid}`,
    process.memory_used_bytes !== null && words.size(process.memory_used_bytes),
    process.started_at && words.duration(now - process.started_at),
  );
  const origin = process.strayed_from_name ?? process.strayed_from;
  return h(
    "div.holder",
    { key: `pid ${process.pid}` },
    h("p.who", words.named(process.user ?? "unknown user", process.program)),
    h("p.quiet.detail", facts),
    h(
      isIntruder ? "p.alarm" : "p.caution.detail",
      isIntruder ? "intruder" : "outside use",
      origin && h("span.detail", ", strayed from ", h("bdi", origin)),
    ),
  );
}

function gauge(name, fill, figure) {
  return h(
    "p.gauge",
    h("span.detail", name, " "),
    h("span.figure.detail", figure),
    h("span.bar", h("span", { fill })),
  );
}
