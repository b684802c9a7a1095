// The queue, and the jobs that may not begin yet.

import { h } from "./dom.js";
import { hostLinks } from "./filters.js";
import { row } from "./lists.js";
import * as words from "./words.js";

/** One entry for each request, however many hosts it waits on, as in `admit/views/queue.py`. */
export function requestsIn(queue) {
  const copies = new Map();
  for (const waiter of queue) {
    const key = `${waiter.user} ${waiter.job ?? waiter.id}`;
    copies.set(key, [...(copies.get(key) ?? []), waiter]);
  }
  return [...copies].map(([key, waiters]) => {
    const all = (field) => [...new Set(waiters.map((waiter) => waiter[field]))];
    const limits = all("start_by").filter(Boolean);
    return {
      ...waiters[0],
      key,
      hosts: all("host").sort(words.naturally),
      count: Math.max(...all("count")),
      since: Math.min(...all("since")),
      start_by: limits.length ? Math.min(...limits) : null,
      reason: all("reason").length === 1 ? waiters[0].reason : null,
      isExact: all("count").length === 1,
    };
  });
}

export function requestRow(request, now) {
  const { priority, start_by } = request;
  const facts = words.dotted(
    ["wants ", request.wants, " on ", hostLinks(request.hosts, "or")],
    moreLikeIt(request),
    priority !== "normal" && `${priority} priority`,
    request.preemptible && "preemptible",
    start_by >= now + 1 && `could start within ${words.duration(start_by - now)}`,
  );
  return row(
    request.key,
    words.named(request.user, request.name),
    words.duration(now - request.since),
    words.withId(h("p.reason", facts), request.job ?? request.id),
    request.reason && h("p.quiet.reason", request.reason),
  );
}

export function heldRow(held, now) {
  const key = `${held.user} ${held.job}`;
  const where = [" on ", hostLinks(held.hosts, "or")];
  if (!held.wants) {
    const rest = words.counted(held.count, "other held job");
    return row(key, words.named(held.user), "", h("p.reason", rest, where));
  }
  const more = held.after_count - held.after.length;
  const causes = words.dotted(
    held.after_count > 0 && `after ${held.after.join(", ")}${more ? ` and ${more} more` : ""}`,
    held.cap && `its array runs ${words.number(held.cap)} at a time`,
  );
  const facts = words.dotted(["wants ", held.wants, where], moreLikeIt(held));
  return row(
    key,
    words.named(held.user, held.name),
    held.begin_at && `begins in ${words.duration(held.begin_at - now)}`,
    words.withId(h("p.reason", facts), held.job),
    causes.length > 0 && h("p.quiet", causes),
  );
}

const moreLikeIt = ({ count }) =>
  count > 1 && words.unbroken(`and ${words.number(count - 1)} more like it`);
