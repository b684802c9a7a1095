// "Where can I run?": what a newcomer would be granted, and a count of everything else.

import { h } from "./dom.js";
import { hostLink } from "./filters.js";
import { paged } from "./paging.js";
import * as words from "./words.js";

const FIRST_PLACES = 4;

export function offers(hosts, now) {
  const free = [...freeByModel(hosts)].sort(([, a], [, b]) => b.count - a.count);
  const rooms = hosts
    .flatMap(({ host, devices }) =>
      devices.filter(words.roomOf).map((device) => ({ host, device })),
    )
    .sort((a, b) => b.device.share_room_bytes - a.device.share_room_bytes);
  return h(
    "ul.offers",
    free.length ? free.map(freeOffer) : nothingFree(hosts, now),
    rooms.length > 0 && shareOffer(rooms),
  );
}

export function tally(hosts) {
  const counts = new Map(words.STATES.map((state) => [state, 0]));
  for (const state of hosts.flatMap((host) => host.devices).map(words.stateOf)) {
    counts.set(state, (counts.get(state) ?? 0) + 1);
  }
  return counts;
}

/** For each model, how many devices are free, and which on each host. */
function freeByModel(hosts) {
  const models = new Map();
  for (const { host, devices } of hosts) {
    for (const device of devices.filter((device) => words.stateOf(device) === "free")) {
      const model = words.modelOf(device);
      const offer = models.get(model) ?? { count: 0, example: device, places: new Map() };
      offer.count += 1;
      offer.places.set(host, [...(offer.places.get(host) ?? []), device]);
      models.set(model, offer);
    }
  }
  return models;
}

function freeOffer([model, { count, example, places }]) {
  const memory = example.memory_total_bytes && words.size(example.memory_total_bytes);
  const mostFirst = [...places].sort(([, a], [, b]) => b.length - a.length);
  return h(
    "li.offer",
    { key: model, "data-state": "free" },
    h("p.figure", h("strong", words.number(count)), " free"),
    h("h3", model || "GPU", " ", h("span.quiet", memory)),
    paged("ul", `free ${model}`, FIRST_PLACES, mostFirst, ([host, devices]) =>
      h("li", { key: host }, hostLink(host), " ", words.labelsOf(devices)),
    ),
  );
}

function shareOffer(rooms) {
  return h(
    "li.offer.share",
    { "data-state": "leased" },
    h("p.figure", h("strong", words.roomOf(rooms[0].device)), " room"),
    h("h3", "For a ", h("code", "--share")),
    paged("ul", "shares", FIRST_PLACES, rooms, ({ host, device }) =>
      h(
        "li",
        { key: device.uuid },
        hostLink(host),
        ` ${words.labelOf(device)} (${words.roomOf(device)})`,
      ),
    ),
  );
}

function nothingFree(hosts, now) {
  const held = hosts.flatMap((host) => host.devices).filter((d) => d.state === "leased");
  const ends = held.map((device) => Math.max(...device.leases.map((l) => l.ends_by ?? Infinity)));
  const soonest = ends.reduce((a, b) => Math.min(a, b), Infinity);
  return h(
    "li.offer.none",
    h(
      "p.figure",
      h("strong", "Nothing"),
      " is free",
      hosts.length === 1 && [" on ", h("bdi", hosts[0].host)],
    ),
    soonest < Infinity && h("p", `A GPU is released within ${words.duration(soonest - now)}.`),
    h("p.quiet", h("code", "admit run"), " and ", h("code", "admit submit"), " wait their turn."),
  );
}
