"""The planner under random histories that bring all its rules into play together.

The model host checks every plan (see `support.plan_audit`). The tests add what takes a whole
history to see. Hypothesis draws only the seeds, since drawing each choice costs more than the plan.
"""

import math
from collections import Counter
from random import Random

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from admit.model.claim import RESERVATION
from support.model_host import GPUS, USERS, Host

OPTIONS = {
    "user": USERS,
    "n": [1, 1, 1, 1, 1, 2, 2, 3, 4, "1-3", "2-all", "all"],
    "share": [None, None, None, None, "10G", "30G", "60%"],
    "priority": ["low", "normal", "high"],
    "order": ["topology", "first", "memory", "random"],
    "max_used": [None] * 5 + ["50%"],
    "max_wait": [None] * 9 + [0],
    "time_limit": [None, "1m", "1m", "10m", "1h", "1d"],
    "kill_after": [0, 30, 30, 30, "20m"],
    "preemptible": [False, False, True],
}
RULES = {
    "max_gpus": [None, None, "2", "3"],
    "max_gpus:user1": [None, None, "0.5", "1", "none"],
    "hold_after": [None, "0", "0", "60"],
    "half_life": [None, "600", "none"],
    "weight:user2": [None, "0.1", "10"],
    "promote_after": [None, "300", "none"],
}
KINDS = [{}] * 8 + [
    {"kind": RESERVATION},
    {"is_offered": True},
    {"is_offered": True, "may_keep": False},
]
MISHAPS = "finish", "finish", "finish", "give_up", "drain", "break_", "intrude"
LONGEST_QUEUE = 7


def for_seeds(count):
    """Runs a test with so many seeded generators. A smaller seed would be no simpler."""
    tuned = settings(max_examples=count, phases=[Phase.generate])
    return lambda test: tuned(given(st.randoms(use_true_random=True))(test))


def some(random, choices, **fixed):
    """One of the values for each key, leaving out None."""
    chosen = {key: random.choice(values) for key, values in choices.items()} | fixed
    return {key: value for key, value in chosen.items() if value is not None}


def history(random, seen):
    """Yields a host after each of its random events."""
    host = Host(some(random, RULES), seen)
    host.at_home = random.choice([set(), set(), set(), {"user1"}])
    bookings = random.choice([0, 0, 0.15, 0.3])
    # The first few requests are small and alike, or a host full of such jobs would be rare.
    habit = random.choice([{}, {"share": "30G"}, {"preemptible": True}, {"time_limit": "1h"}])
    for _ in range(random.randrange(6)):
        host.arrive(some(random, OPTIONS, n=1, **habit))
        yield host
    for _ in range(25):
        options, pick, dice = some(random, OPTIONS), random.randrange(60), random.random()
        if len(host.waiting) >= LONGEST_QUEUE:
            host.give_up(pick)
        if random.random() < bookings:
            times = random.choice([0, 20, 100, 700, 5000]), random.choice([30, 300, 4000])
            host.book(options["user"], random.randint(1, 4), *times, is_admin=pick < 15)
        elif dice < 0.5:
            allowed = random.sample(GPUS, random.choice([1, 2, 3, 4, 4, 4, 4]))
            host.arrive(options, allowed, **random.choice(KINDS))
        elif dice < 0.62:
            random.choice([host.nest, host.ask_for_more])(options, pick)
        elif dice < 0.85:
            getattr(host, random.choice(MISHAPS))(pick)
        else:
            host.pass_time(random.choice([1, 40, 400]))
        yield host


def rare(seen, *events):
    """Those of the events that came too seldom for a test to have tried them."""
    return {event: seen[event] for event in events if seen[event] < 10}


def test_every_plan_keeps_every_promise():
    seen = Counter()

    @for_seeds(400)
    def check(random):
        for host in history(random, seen):
            if random.random() < 0.7:
                host.serve()

    check()
    assert not rare(
        seen,
        *("backfill", "preemptible filler", "kept from it"),
        *("preemption", "several victims", "older job spared", "offered job could preempt"),
        *("over quota", "promoted", "shadowed across users"),
        *("held back by a booking", "used booked cards", "preemptible on booked cards"),
        *("booking would overlap", "booking would delay"),
    )


@for_seeds(30)
def test_a_waiter_needs_to_see_only_those_ahead_of_it(random):
    def answer(found, claim):
        parts = found.grants, found.victims, found.held_back, found.reasons
        return [part.get(claim.id) for part in parts]

    for step, host in enumerate(history(random, Counter())):
        if step % 3 == 0:
            policy = host.policy()
            whole = host.decide(host.waiting[::-1], policy)
            for place, claim in enumerate(whole.queue, 1):
                own = host.decide(whole.queue[:place], policy)
                assert answer(own, claim) == answer(whole, claim)
        host.serve()


@for_seeds(25)
def test_nobody_starves_under_an_endless_stream(random):
    """Not even the heaviest user's `low` request, under light users' `high` ones."""
    host = Host({"promote_after": "600", "hold_after": "300", "weight:user1": "0.01"})
    host.use["user1"] = 1e9
    stream, minute = {"priority": random.choice(["high", "high", "normal", "low"])}, 0
    # Single-card jobs of one length, out of step, never leave all the cards free by chance.
    singles = {"n": 1, "share": None, "preemptible": False, "time_limit": None}
    stream |= random.choice([{}, singles])
    host.arrive(some(random, OPTIONS, **singles), runs_for=30)

    def pass_a_minute():
        while sum(not claim.request.preemptible for claim in host.waiting) < 5:
            options = some(random, OPTIONS, user=random.choice(USERS[1:]), **stream)
            if not options["preemptible"] or len(host.waiting) < 5:
                host.arrive(options, runs_for=110)
        host.serve()
        host.pass_time(60)

    pass_a_minute()
    starved = host.arrive(some(random, OPTIONS, user="user1", priority="low", preemptible=False))
    # Three promotions lift it above `high`. Rivals that it holds up rise too, so allow two more.
    while starved.id not in host.started:
        assert (minute := minute + 1) <= 5 * 10 + 3, "it starved"
        pass_a_minute()


def test_nothing_that_starts_after_a_booking_is_made_delays_it():
    """The model host checks that as each booking begins. Here nearly all of them do."""
    seen = Counter()

    @for_seeds(60)
    def check(random):
        host = Host(some(random, RULES), seen)
        for _ in range(30):
            options = some(random, OPTIONS, time_limit=random.choice([None, 30, 100, 400]))
            if len(host.waiting) >= LONGEST_QUEUE:
                host.give_up(0)
            if (dice := random.random()) < 0.25:
                times = random.uniform(0, 900), random.uniform(10, 500)
                host.book(options["user"], random.randint(1, 4), *times, is_admin=dice < 0.1)
            elif dice < 0.5:
                host.nest(options, random.randrange(60))
            else:
                host.arrive(options, runs_for=random.choice([200, 2000]), **random.choice(KINDS))
            host.run_until(host.now + random.uniform(0, 120))

    check()
    assert not rare(seen, "used booked cards", "preemptible on booked cards", "cut short")


def test_nobody_starves_behind_the_bookings_of_users_who_are_not_admins():
    seen, ahead, longest = Counter(), 1200, 600

    def minutes_waited(random, is_admin):
        """Under a booker who takes every slot that can be had, and fills it with long jobs."""
        host = Host({"hold_after": "300"}, seen)
        count, starved = random.choice([1, 2, 4]), None
        for minute in range(120):
            for begins_in in range(0, ahead, 300):
                if made := host.book("user2", count, begins_in, longest, is_admin):
                    cards = [device for device in GPUS if device.uuid in made.devices]
                    host.arrive({"user": "user2"}, cards, (made.id,), runs_for=longest)
            if minute == 5:
                limit = random.choice([None, 400, 7200])
                asked = {"n": random.choice([1, 3, 4]), "time_limit": limit}
                starved = host.arrive(some(random, {}, user="user1", **asked))
            host.run_until(host.now + 60)
            if starved and starved.id in host.started:
                return minute - 5
        return math.inf

    @for_seeds(15)
    def check(random):
        # The last booking is made as it becomes overdue, and a job in that may outlast it.
        assert minutes_waited(random, is_admin=False) <= (300 + ahead + 2 * longest) / 60 + 1

    check()
    assert not rare(seen, "booking would delay")
    assert minutes_waited(Random(1), is_admin=True) == math.inf, "the booker is too mild to tell"


def test_backfill_never_delays_a_keeper():
    seen = Counter()

    def start_of_keeper(rules, running, keeper, stream):
        """When it starts, where every job stays as long as it may."""
        host = Host(rules, seen)
        for options in running:
            host.arrive(options)
            host.serve()
        host.waiting.clear()
        claim = host.arrive(keeper)
        for options in stream:
            host.arrive(options)
            host.run_until(host.now + 200)
        host.run_until(10_000)
        return host.started.get(claim.id, math.inf)

    @for_seeds(60)
    def check(random):
        def job(*limits, **fixed):
            return some(random, OPTIONS, time_limit=random.choice(limits), **fixed)

        rules = {"hold_after": "0", "promote_after": "none", "max_gpus:user1": "4"}
        share = random.choice([None, None, "30G"])
        usual = {"user": "user2", "n": 1, "preemptible": False, "share": share}
        running = [
            job(600, 1200, 2400, **usual) for _ in range(random.randint(1, 7 if share else 3))
        ]
        keeper = job(60, user="user1", n=random.choice([3, 4]), priority="high", preemptible=False)
        stream = [job(None, 60, 300, 900, 1500, n=1, priority="low") for _ in range(7)]
        alone = start_of_keeper(rules, running, keeper, [])
        yielding = [
            j["kill_after"] for j in stream if j["preemptible"] and j["kill_after"] != "20m"
        ]
        assert start_of_keeper(rules, running, keeper, stream) <= alone + max([0, *yielding]) + 0.1

    check()
    assert not rare(seen, "backfill", "preemptible filler")


def test_a_preemptor_starts_once_its_first_victims_have_ended():
    seen = Counter()

    @for_seeds(60)
    def check(random):
        host = Host({"hold_after": random.choice(["0", "600"])}, seen)
        for _ in range(8):  # those that don't start are ready to take any card that comes free
            fixed = {"n": random.choice([1, 1, 2]), "kill_after": random.choice([1, 10, 30])}
            host.arrive(some(random, OPTIONS, preemptible=True, time_limit=None, **fixed))
            host.serve()
        claim = host.arrive(some(random, OPTIONS, preemptible=False, max_wait=None))
        victims = host.serve().victims.get(claim.id, ())
        host.run_until(host.now + 30.1)
        assert claim.id in host.started
        assert host.named.get(claim.id, set()) == set(victims)

    check()
    assert not rare(seen, "preemption", "several victims")
