// What the viewer has chosen to see. It is kept in the address, so that it can be bookmarked.

import { h } from "./dom.js";

export const chosen = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** The address of this page with one choice changed. An empty value takes the choice away. */
export function addressWith(name, value) {
  const query = new URLSearchParams(location.search);
  if (value) query.set(name, value);
  else query.delete(name);
  return String(query) ? `?${query}` : "./";
}

export const hostLink = (host) =>
  h("a", { href: addressWith("host", host), "data-host": host }, h("bdi", host));

/** The name that the viewer means: the one typed, or one that differs only in case and spaces. */
export function meant(typed, names) {
  const plain = typed.trim().toLowerCase();
  if (names.includes(typed)) return typed;
  return names.find((name) => name.toLowerCase() === plain) ?? typed.trim();
}

export function usersIn(status) {
  const devices = status.hosts.flatMap((host) => host.devices);
  const present = devices.flatMap((device) => [...device.leases, ...device.strangers]);
  const records = [present, status.queue, status.runners, status.sweeps].flat();
  return [...new Set(records.map((record) => record.user))].filter(Boolean).sort();
}

export function onHost(status, name) {
  if (!name) return status;
  const isThere = (record) => record.host === name;
  return {
    hosts: status.hosts.filter(isThere),
    queue: status.queue.filter(isThere),
    runners: status.runners.filter(isThere),
    drains: status.drains.filter(isThere),
    sweeps: status.sweeps.filter((sweep) => sweep.hosts.includes(name)),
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
  };
}
