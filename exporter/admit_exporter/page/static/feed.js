// Asking the exporter for the status again and again, and knowing how old the last answer is.

const SHORTEST_PAUSE = 1;
// However long the exporter's interval, its death should show soon.
const LONGEST_PAUSE = 10;
const PAUSE_AFTER_FAILURE = 3;
const PATIENCE = 20;
const GRACE = 10;

/** One answer of the exporter's. Its times are the exporter's, since a viewer's may be wrong. */
class Answer {
  constructor(status, headers) {
    this.status = status;
    this.isOfPool = headers.get("Admit-Scope") === "pool";
    this.readAt = Number(headers.get("Admit-Read-At"));
    this.nextIn = Number(headers.get("Admit-Next-In"));
    this.ageOnArrival = Number(headers.get("Admit-Age"));
    this.arrival = [performance.now(), Date.now()];
  }

  /** In seconds. The first clock may stop while a phone sleeps, and the second may be set back. */
  get age() {
    const elapsed = Math.max(performance.now() - this.arrival[0], Date.now() - this.arrival[1]);
    return this.ageOnArrival + elapsed / 1000;
  }

  /** Whether its successor is well overdue. */
  get isOld() {
    return this.age > this.ageOnArrival + Math.max(this.nextIn, SHORTEST_PAUSE) + GRACE;
  }
}

/** Call `tell(answer, failure)` after each attempt, with one of the two. A hidden tab asks nothing. */
export async function follow(tell) {
  for (;;) {
    while (document.hidden) await pause(LONGEST_PAUSE);
    let seconds = PAUSE_AFTER_FAILURE;
    try {
      const answer = await ask();
      tell(answer, "");
      seconds = Math.min(Math.max(answer.nextIn, SHORTEST_PAUSE), LONGEST_PAUSE);
    } catch (error) {
      tell(null, error.message);
    }
    await pause(seconds + Math.random() / 2); // so that viewers don't all ask at one moment
  }
}

async function ask() {
  // Built from `location`, since `fetch` refuses an address that inherits a proxy's password.
  const address = new URL("status.json", location.origin + location.pathname);
  const gone = () => Promise.reject(new Error("The exporter does not answer."));
  const reply = await fetch(address, { signal: AbortSignal.timeout(PATIENCE * 1000) }).catch(gone);
  if (!reply.ok || !reply.headers.has("Admit-Read-At")) {
    throw new Error(`The exporter gives no status (HTTP ${reply.status}).`);
  }
  return new Answer(await reply.json().catch(gone), reply.headers);
}

/** Wait so long, or until the tab is shown or hidden. */
function pause(seconds) {
  return new Promise((resolve) => {
    setTimeout(resolve, seconds * 1000);
    document.onvisibilitychange = resolve;
  });
}
