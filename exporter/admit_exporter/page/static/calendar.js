// Days and times in the viewer's time zone. Every moment is in seconds since 1970.

const DAY = 86400;
/** Today and seven more, so that a whole week always lies ahead. */
const DAYS_DRAWN = 8;

const dateOf = (moment) => new Date(moment * 1000);
const formatter = (options) => {
  const format = new Intl.DateTimeFormat("en-US", options);
  return (moment) => format.format(dateOf(moment));
};
const clock = formatter({ hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const month = formatter({ month: "short" });
export const weekday = formatter({ weekday: "short" });
export const dayOfMonth = (moment) => String(dateOf(moment).getDate());

export const zone = () => Intl.DateTimeFormat().resolvedOptions().timeZone.replaceAll("_", " ");

/** The start of a moment's day, or of a later one. A day may have 23 or 25 hours. */
function midnight(moment, daysLater = 0) {
  const date = dateOf(moment);
  return new Date(date.getFullYear(), date.getMonth(), date.getDate() + daysLater) / 1000;
}

/** The days that are drawn, each with its start and its end. */
export const daysFrom = (now) =>
  Array.from({ length: DAYS_DRAWN }, (_, day) => [midnight(now, day), midnight(now, day + 1)]);

/** As in `today 17:00` or `Fri 09:00`. It has the date too where the weekday could mean two days. */
export function when(moment, now) {
  if (midnight(moment) === midnight(now)) return `today ${clock(moment)}`;
  const isNear = moment > now && moment < midnight(now, 7);
  const year = moment - now > 300 * DAY ? ` ${dateOf(moment).getFullYear()}` : "";
  const date = isNear ? "" : ` ${dayOfMonth(moment)} ${month(moment)}${year}`;
  return `${weekday(moment)}${date} ${clock(moment)}`;
}

/** As in `Fri 09:00–21:00`, `Fri 09:00 – Sat 12:00` or `now – Sat 12:00`. `until` may be null. */
export function span(from, until, now) {
  const start = from <= now ? "now" : when(from, now);
  if (until === null) return `${start}, with no end`;
  const isOneDay = from > now && midnight(from) === midnight(until);
  return isOneDay ? `${start}–${clock(until)}` : `${start} – ${when(until, now)}`;
}
