// For whom and for how long a device can be had, and the command that would get it.

import { when } from "./calendar.js";
import { h } from "./dom.js";
import * as words from "./words.js";

/** A job's usual `--kill-after`, which counts on top of its limit, and time to type the command. */
const MARGIN = 30 + 90;

/** Whose a host is, in words. It is null for a host that is everyone's. */
export const owned = ({ owners, guests }) =>
  owners.length ? [guests === "none" ? "only for " : "for ", h("bdi", owners.join(", "))] : null;

/** A round `--time-limit` that ends before a moment, or "" if there is too little time for one. */
function limitBefore(moment, now) {
  const seconds = moment - now - MARGIN;
  const step = seconds >= 3 * 3600 ? 3600 : seconds >= 1800 ? 300 : 60;
  return seconds >= step ? words.duration(seconds - (seconds % step)) : "";
}

/** What follows an offer of a host's devices. `flags` are those that any request for them needs. */
export function terms(host, device, flags, now) {
  const from = device.booked_from;
  if (!from && !owned(host)) return null;
  const until = from && words.unbroken(`until ${when(from, now)}`);
  return [
    " ",
    h("b.terms", words.dotted(owned(host), until)),
    h("p.how", howToStart(host.guests, from ? limitBefore(from, now) : null, flags)),
  ];
}

/** `limit` is null where nothing is booked. */
function howToStart(guests, limit, flags) {
  const spaced = (flag) => [" ", words.unbroken(flag)];
  const run = (flag) => h("code", "admit run", [...flags, flag].map(spaced));
  const preemptible = h("code.unbroken", "--preemptible");
  if (limit === null) return guests === "preemptible" && ["Guests: ", run("--preemptible")];
  if (!limit) return "A booking is about to begin.";
  const others = guests === "preemptible" ? "; guests need " : ", or ";
  return [run(`--time-limit ${limit}`), " or less", others, preemptible];
}

/** For sorting offers: those that are for everyone come first, and of those the longest. */
export const leastBoundFirst = (a, b) =>
  closedness(a.host) - closedness(b.host) || freeUntil(b.device) - freeUntil(a.device);

const closedness = ({ guests }) => [null, "preemptible", "none"].indexOf(guests);
const freeUntil = (device) => device.booked_from ?? Number.MAX_SAFE_INTEGER;
