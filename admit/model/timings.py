"""How often waiters look, and how long they allow each other. Times are in seconds.

Waiters of several releases share a queue, so the first two can't change.
"""

HEARTBEAT_SECONDS = 1.0
"""How often a waiter touches its file. It is also the longest pause at the front of the queue,
which keeps the promise that a device freed with no release is noticed within 3 s."""
UNRESPONSIVE_AFTER = 2.0
"""A waiter that has missed two heartbeats is taken to be stopped, and others pass it."""
READINGS_PER_TURN = 3
"""How many readings of the driver a waiter may spend on a grant, beyond `UNRESPONSIVE_AFTER`,
before others pass it. A grant reads the devices, checks them again, and may lose one race."""

FIRST_PAUSE = 0.05
"""From a look that a ring caused to the next, since a job's memory can take a moment to clear.
Each further pause is twice as long, up to a heartbeat."""
GRACE_SECONDS = 3.0
"""For how long use of a device with no live process is put down to a job that has just ended."""
VICTIMS_GRACE_SECONDS = 60.0
"""The same for a waiter that has preempted. If it gave up sooner, it would end more jobs."""
PAUSE_WHILE_CLEARING = 0.1
"""Between looks during that time."""
FIRST_BACK_OFF, LONGEST_BACK_OFF = 0.01, 0.5
"""After losing a race, a waiter pauses for a random part of this, so that two rivals don't collide
again. It grows by half with each loss, so that a lasting refusal costs little."""

FAR_BACK = 16
"""Behind this many waiters, one wakes half as often. Waking is most of what a long queue costs."""
RESCAN_SECONDS, RESCAN_SECONDS_PER_WAITER = 2.0, 1.0
"""How soon a waiter behind a leader scans a changed folder again, to keep its stated reason
current. A scan opens the file of each waiter ahead, so a second for each of those holds every
waiter to about one file a second, however long the queue."""

IDENTITIES_LAST = 5.0
"""A process that makes another request within this time does not ask each card for its UUID."""
RECHECK_SECONDS = 0.2
"""The most that one look spends on cards that it does not want, since a release may come."""

RECONCILE_SECONDS_WHEN_FULL = 10.0
"""How often a waiter reads Redis while this folder's own jobs hold all that it could use. Nothing
in Redis could free a device then."""
AVOID_SECONDS = 1.0
"""For how long a waiter plans without a device that Redis has refused it twice running."""
SHOWN_FOR_TTLS = 3
"""A waiter renews its record in Redis once a TTL, and the record outlasts two missed renewals."""
CONTEST_SECONDS = 2.5
"""For how long waiters in other claim folders defer to one that has shown itself to them. At the
front it does so once a heartbeat, so one that is silent for this long has been stopped."""

HOLDER_TICK_SECONDS = 1.0
"""How often a holder looks for a reason to end its job, even with no ring."""

AT_ONCE_SECONDS = 30.0
"""Work that ends sooner has failed at once: it has had time to load, and none to save anything."""

SHUTDOWN_SKEW_SECONDS = 1.0
"""At a shutdown, how much sooner a command may get SIGTERM than the process that watches it."""

LINGER_SECONDS = 0.25
"""After a command's end, the time for a daemon to detach itself or a helper to follow it out."""
