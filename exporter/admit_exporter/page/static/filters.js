// What the viewer has chosen to see. It is kept in the address, so that it can be bookmarked.

import { h } from "./dom.js";

const MOST_NAMED = 3;

export const chosen = (name) => new URLSearchParams(location.search).getAll(name).join(",");

/** The address of this page with one choice changed. An empty value takes the choice away. */
export function addressWith(name, value) {
  const query = new URLSearchParams(location.search);
  if (value) query.set(name, value);
  else query.delete(name);
  return String(query) ? `?${query}` : "./";
}

export const hostLink = (host) =>
  h("a", { href: addressWith("host", host), "data-host": host }, h("bdi", host));

/** As in `a, b or c`, or `a, b or 6 more`. */
export function hostLinks(hosts, lastWord) {
  const more = hosts.length - MOST_NAMED + 1;
  const parts = hosts.slice(0, more > 1 ? MOST_NAMED - 1 : MOST_NAMED).map(hostLink);
  if (more > 1) parts.push(`${more} more`);
  const before = (index) => (index === parts.length - 1 ? ` ${lastWord} ` : ", ");
  return parts.map((part, index) => [index > 0 && before(index), part]);
}

/** The name that the viewer means: the one typed, or one that differs only in case and spaces. */
export function meant(typed, names) {
  const plain = typed.trim().toLowerCase();
  if (names.includes(typed)) return typed;
  return names.find((name) => name.toLowerCase() === plain) ?? typed.trim();
}

export function usersIn(status) {
  const devices = status.hosts.flatMap((host) => host.devices);
  const present = devices.flatMap((device) => [...device.leases, ...device.strangers]);
  const { queue, held, runners, sweeps, bookings } = status;
  const records = [present, queue, held, runners, sweeps, bookings].flat();
  return [...new Set(records.map((record) => record.user))].filter(Boolean).sort();
}

/** The names in a host filter, which is written as for `admit status --host`. */
export const namesIn = (typed, hosts) =>
  hosts.includes(typed) ? [typed] : typed.split(/[\s,]+/).filter(Boolean);

/** Whether a name means this host, in any letter case and with or without its domain. */
export function isHost(typed, host) {
  const [a, b] = [typed.toLowerCase(), host.toLowerCase()];
  return a === b || b.startsWith(`${a}.`) || a.startsWith(`${b}.`);
}

/** The status of the hosts so named. A sweep that has just been submitted has no host yet. */
export function onHosts(status, names) {
  if (!names.length) return status;
  const isChosen = (host) => names.some((name) => isHost(name, host));
  const isThere = (record) => isChosen(record.host);
  const isNew = (sweep) => !sweep.hosts.length && sweep.state === "stopped";
  return {
    ...status,
    hosts: status.hosts.filter(isThere),
    queue: status.queue.filter(isThere),
    held: status.held.filter((held) => held.hosts.some(isChosen)),
    runners: status.runners.filter(isThere),
    drains: status.drains.filter(isThere),
    bookings: status.bookings.filter(isThere),
    sweeps: status.sweeps.filter((sweep) => sweep.hosts.some(isChosen) || isNew(sweep)),
  };
}

/** A user's own work, and the devices that they are on or that are kept for them. */
export function ofUser(status, name) {
  if (!name) return status;
  const isTheirs = (record) => record.user === name;
  const queue = status.queue.filter(isTheirs);
  const waiting = new Set(queue.map((waiter) => waiter.id));
  const concernsThem = (device) =>
    device.leases.some(isTheirs) || device.strangers.some(isTheirs) || waiting.has(device.kept_for);
  const hosts = status.hosts
    .map((host) => ({ ...host, devices: host.devices.filter(concernsThem) }))
    .filter((host) => host.devices.length);
  const places = new Set([...hosts, ...queue].map((record) => record.host));
  return {
    hosts,
    queue,
    runners: status.runners.filter(isTheirs),
    drains: status.drains.filter((drain) => places.has(drain.host)),
    sweeps: status.sweeps.filter(isTheirs),
    held: status.held.filter(isTheirs),
  };
}
