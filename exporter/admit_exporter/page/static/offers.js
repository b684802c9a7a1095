// "Where can I run?": what a newcomer would be granted, and a count of everything else.

import { h } from "./dom.js";
import { hostLink, hostLinks } from "./filters.js";
import { paged } from "./paging.js";
import { leastBoundFirst, terms } from "./terms.js";
import * as words from "./words.js";

const FIRST_PLACES = 4;

export function offers(hosts, outage, now) {
  const free = freeByKind(hosts);
  const rooms = hosts
    .flatMap((host) => host.devices.filter(words.roomOf).map((device) => ({ host, device })))
    .sort((a, b) => b.device.share_room_bytes - a.device.share_room_bytes);
  return h(
    "ul.offers",
    free.length ? free.map((kind) => freeOffer(kind, now)) : nothingFree(hosts, outage, now),
    rooms.length > 0 && shareOffer(rooms, now),
  );
}

export function tally(hosts) {
  const counts = new Map(words.STATES.map((state) => [state, 0]));
  for (const state of hosts.flatMap((host) => host.devices).map(words.stateOf)) {
    counts.set(state, (counts.get(state) ?? 0) + 1);
  }
  return counts;
}

/**
 * For each model and size, the largest first: how many devices are free, and which in each place.
 * A place is those of one host that are free for equally long.
 *
 * One name can cover cards of two sizes, and one MIG profile can be cut from two models. Sizes
 * within 1G count as the least of them, since drivers keep back different amounts.
 */
function freeByKind(hosts) {
  const kinds = [];
  const free = hosts.flatMap((host) =>
    host.devices
      .filter((device) => words.stateOf(device) === "free")
      .map((device) => ({ host, device, memory: device.memory_total_bytes ?? 0 })),
  );
  for (const { host, device, memory } of free) {
    const model = words.fullModelOf(device);
    const isLike = (one) => one.model === model && Math.abs(one.memory - memory) < words.GIB;
    let kind = kinds.find(isLike);
    if (!kind) kinds.push((kind = { model, memory, count: 0, places: new Map() }));
    kind.count += 1;
    kind.memory = Math.min(kind.memory, memory);
    const key = `${host.host} ${device.booked_from}`;
    if (!kind.places.has(key)) kind.places.set(key, { key, host, device, devices: [] });
    kind.places.get(key).devices.push(device);
  }
  return kinds.sort((a, b) => b.memory - a.memory || words.naturally(a.model, b.model));
}

function freeOffer({ model, memory, count, places }, now) {
  const key = `${model} ${memory}`;
  const bestFirst = [...places.values()].sort(
    (a, b) => leastBoundFirst(a, b) || b.devices.length - a.devices.length,
  );
  return h(
    "li.offer",
    { key, "data-state": "free" },
    h("p.figure", h("strong", words.number(count)), " free"),
    h("h3", model || "GPU", " ", h("span.quiet", memory && words.size(memory))),
    paged("ul", `free ${key}`, FIRST_PLACES, bestFirst, ({ key, host, device, devices }) =>
      h(
        "li",
        { key },
        hostLink(host.host),
        ` ${words.labelsOf(devices)}`,
        terms(host, device, migFlags(device), now),
      ),
    ),
  );
}

const migFlags = (device) => (device.profile ? [`--mig ${device.profile}`] : []);

function shareOffer(rooms, now) {
  return h(
    "li.offer.share",
    { "data-state": "leased" },
    h("p.figure", h("strong", words.roomOf(rooms[0].device)), " room"),
    h("h3", "For a ", h("code", "--share")),
    paged("ul", "shares", FIRST_PLACES, rooms, ({ host, device }) =>
      h(
        "li",
        { key: device.uuid },
        hostLink(host.host),
        ` ${words.labelOf(device)} (${words.roomOf(device)}) `,
        h("span.quiet", words.modelOf(device)),
        terms(host, device, [...migFlags(device), `--share ${words.roomOf(device)}`], now),
      ),
    ),
  );
}

/** It claims nothing of a host that it can't see. */
function nothingFree(hosts, outage, now) {
  const isUnread = (host) => host.silent || host.read_at === null;
  const unread = hosts.filter(isUnread).map((host) => host.host);
  if (unread.length === hosts.length) {
    return h(
      "li.offer.none",
      h("p.figure", h("strong", "Not known")),
      h("p.quiet", "No exporter reports on ", hostLinks(unread, "or"), "."),
    );
  }
  const held = hosts.flatMap((host) => host.devices).filter((d) => d.state === "leased");
  const ends = held.map((device) => {
    const end = Math.max(...device.leases.map((lease) => lease.ends_by ?? Infinity));
    return end < (device.booked_from ?? Infinity) ? end : Infinity; // or else a booking has it next
  });
  const soonest = ends.reduce((a, b) => Math.min(a, b), Infinity);
  return h(
    "li.offer.none",
    h(
      "p.figure",
      h("strong", "Nothing"),
      " is free",
      hosts.length === 1 && [" on ", h("bdi", hosts[0].host)],
    ),
    outage && h("p", "Other hosts are not known."),
    unread.length > 0 && h("p", "It is not known for ", hostLinks(unread, "and"), "."),
    soonest < Infinity && h("p", `A GPU is released within ${words.duration(soonest - now)}.`),
    h("p.quiet", h("code", "admit run"), " and ", h("code", "admit submit"), " wait their turn."),
  );
}
