// A row of the lists beside the tiles, and the rows for submitted jobs, sweeps and drains.

import { when } from "./calendar.js";
import { h } from "./dom.js";
import { hostLink } from "./filters.js";
import * as words from "./words.js";

export function runnerRow({ user, host, queued, running, silent }) {
  return row(
    `${user} ${host}`,
    [words.named(user), " on ", hostLink(host)],
    silent && h("span.alarm", "silent"),
    h("p.quiet", `${words.number(queued)} queued, ${words.number(running)} running`),
  );
}

/** Where no machine will take a sweep's other trials, they are only "left", as in `admit status`. */
export function sweepRow(sweep, now) {
  const { state, done, failed, running, pending } = sweep;
  const goesOn = state === "running" || state === "held";
  const rest = goesOn ? { failed, running, pending } : { failed, left: running + pending };
  const parts = Object.entries(rest).filter(([, count]) => count);
  const total = done + failed + running + pending;
  const counts = words.dotted(
    `${words.number(done)} of ${words.number(total)} done`,
    ...parts.map(([part, count]) => `${words.number(count)} ${part}`),
    !goesOn && words.ago(sweep.heard_at, now),
  );
  const label = state === "running" && !running ? "waiting" : state.replace("_", " ");
  return row(
    `${sweep.user} ${sweep.name}`,
    words.named(sweep.user, sweep.name),
    h(state === "gave_up" ? "span.alarm" : "span", { "data-sweep": state }, label),
    h(
      "p.bar",
      { "data-sweep": state },
      [["done", done], ...parts].map(([part, count]) => h(`span.${part}`, { fill: count / total })),
    ),
    h("p.quiet", counts),
    sweep.reason && h("p.quiet.reason", sweep.reason),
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
      words.dotted(
        drain.reason,
        drain.fault ? "after a fault" : `by ${drain.user}`,
        drain.until && `until ${when(drain.until, now)}`,
      ),
    ),
  );
}

export function row(key, title, figure, ...lines) {
  return h("li", { key }, h("p.top", h("span.who", title), " ", h("span.figure", figure)), lines);
}
