// Numbers and names, worded as `admit status` words them.

import { h } from "./dom.js";

export const GIB = 2 ** 30;
export const STATES = ["free", "kept", "leased", "busy", "drained", "unhealthy", "unknown"];
const UNITS = [
  ["d", 86400, Infinity],
  ["h", 3600, 24],
  ["m", 60, 60],
  ["s", 1, 60],
];

/** A kept device is `free` in the JSON, but a newcomer can't count on it. */
export const stateOf = (device) => (device.kept_for ? "kept" : (device.state ?? "unknown"));

export const labelOf = (device) => (device.index === null ? device.label : `GPU ${device.label}`);

export const labelsOf = (devices) =>
  [labelOf(devices[0]), ...devices.slice(1).map((device) => device.label)].join(", ");

/** The first and the last of each run of consecutive numbers. */
export function runs(numbers) {
  const found = [];
  for (const number of [...numbers].sort((a, b) => a - b)) {
    if (found.at(-1)?.[1] === number - 1) found.at(-1)[1] = number;
    else found.push([number, number]);
  }
  return found;
}

/** Devices' labels as `--devices` takes them, as in `0-3,6,7:1`. */
export function ranges(labels) {
  const isIndex = (label) => /^\d+$/.test(label);
  const indices = runs(labels.filter(isIndex).map(Number));
  const parts = indices.map(([first, last]) => (first === last ? first : `${first}-${last}`));
  return [...parts, ...labels.filter((label) => !isIndex(label))].join(",");
}

const nameOf = (device) => (device.name ?? "").replace(/^simulated /, "").replace(/^NVIDIA /, "");

export const modelOf = (device) => (device.profile ? `MIG ${device.profile}` : nameOf(device));

/** For a MIG instance, it also names the card that the instance is cut from. */
export const fullModelOf = (device) =>
  device.profile ? `${nameOf(device).split(" MIG ")[0]} ${modelOf(device)}`.trim() : nameOf(device);

export const number = (count) => count.toLocaleString("en");

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const size = (bytes) =>
  bytes >= GIB ? `${Number((bytes / GIB).toFixed(1))}G` : `${Math.round(bytes / 2 ** 20)}M`;

/** A device's room for a share, or "" if under 1G. It is rounded down, so that it can be asked for. */
export const roomOf = (device) =>
  stateOf(device) !== "free" && device.share_room_bytes >= GIB
    ? `${Math.floor(device.share_room_bytes / GIB)}G`
    : "";

/** The two largest units, as in `1h30m`. Past ten minutes, seconds would only be a flicker. */
export function duration(seconds) {
  const whole = seconds < 600 ? Math.max(Math.round(seconds), 0) : Math.round(seconds / 60) * 60;
  const parts = UNITS.map(([unit, length, most]) => [Math.floor(whole / length) % most, unit]);
  const first = parts.findIndex(([count]) => count);
  const shown = parts.slice(first, first + 2).filter(([count]) => count);
  return shown.flat().join("") || "0s";
}

export const ago = (moment, now) => unbroken(`${duration(now - moment)} ago`);

/** The true parts, with a dot between. Each is a text node, so one can change beside a selection. */
export const dotted = (...parts) =>
  parts.filter(Boolean).flatMap((part, index) => (index ? [" · ", part] : [part]));

/** A user and the name of their work. `bdi` keeps right-to-left text from moving its neighbours. */
export const named = (user, name) => [h("bdi.user", user), name && [" ", h("bdi.detail", name)]];

export const unbroken = (text) => h("span.unbroken", text);

/** A line with an id beside it, such as `admit cancel` takes. The id is never cut short. */
export const withId = (line, id) => (id ? h("div.top", line, " ", h("code.quiet.id", id)) : line);

/** For sorting, so that node2 comes before node10. */
export const naturally = new Intl.Collator("en", { numeric: true }).compare;

export const staleness = (lease) =>
  lease.stale === "idle" ? `idle for ${duration(lease.idle_seconds)}` : lease.stale;

export const overrun = (lease) =>
  `uses ${size(lease.memory_used_bytes)} of ${size(lease.share_bytes)}`;
