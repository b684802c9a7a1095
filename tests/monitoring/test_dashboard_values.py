"""What the dashboards say of labs whose history is too long, or too troubled, for the demo."""

import heapq
import random

import pytest

from .made_up_lab import GIB, MadeUpLab

HOUR = 60


@pytest.fixture
def lab(tmp_path):
    return MadeUpLab(tmp_path, now=40)


@pytest.fixture(params=["plain", "scrape_twice", "renumber"])
def trouble(request):
    """Something about the series that must not change what the panels say."""
    return request.param


def check_despite(lab, trouble):
    if trouble != "plain":
        getattr(lab, trouble)()
    lab.check()


def test_fleet_offers_only_what_would_be_granted_and_names_hosts_in_trouble(lab, trouble):
    for host in ("open", "shared", "full"):
        lab.host(host)
    lab.card("open", 0)
    lab.card("open", 1)
    lab.card("open", 2, kept=1)
    lab.card("open", 3, "drained", reason="fan")
    lab.card("open", 4, "busy", load=1)
    lab.lease(lab.card("shared", 0, "leased", room=26.9), "speech", "decode", gpus=0.5, share=40)
    lab.lease(lab.card("full", 0, "leased", room=0.2, load=0.5), "speech", "sim", share=79)
    lab.add("queue_waiters", 2, host="full")
    lab.host("dead", down="nvml")
    lab.card("dead", 0, "unhealthy", reason="no driver")
    lab.host("cut-off", down="redis")
    lab.host("silent", until=21)
    lab.card("silent", 0, until=21)
    lab.add("up", lambda minute: int(minute < 21), instance="silent:19400")
    lab.add("up", 0, instance="typo:19400")

    free = {"open|H100": 2, "shared|H100": 0}
    room = {"open|H100": 79 * GIB, "shared|H100": 26 * GIB}
    lab.expect("fleet", "Where can I run?", "Free", free)
    lab.expect("fleet", "Where can I run?", "Memory", dict.fromkeys(free, 80 * GIB))
    lab.expect("fleet", "Where can I run?", "Share", room)
    for title, number in {"Free": 2, "Kept": 1, "Leased": 2, "Unhealthy": 1, "Waiting": 2}.items():
        lab.expect("fleet", title, None, number)
    lab.expect("fleet", "Out of service", "Reason", {"open|3|drained|fan"}, host="open")
    lab.expect("fleet", "Shares", "Declared", {"full|0|speech|sim": 79 * GIB}, host="full")
    lab.expect("fleet", "Who holds what", "Memory", {"full|0|speech|sim": 20 * GIB}, host="full")

    named = "(open|dead|cut-off|silent|typo)"
    status = {"open": "ok", "dead": "driver is dead", "cut-off": "can't reach Redis"}
    status |= {"silent": "exporter is silent", "typo:19400": "never answered"}
    lab.expect("fleet", "Hosts", "Status", status, host=named)
    lab.expect("fleet", "Hosts down", None, 3, host=named)
    lab.expect("fleet", "Hosts", "Devices", {"open": 5, "dead": 1}, host=named)
    lab.expect("fleet", "Hosts", "Free", {"open": 2, "dead": 0}, host=named)
    lab.expect("fleet", "Hosts", "Load", {"open": 0.2}, host=named)
    lasted = {"dead|driver is dead": 1800, "cut-off|can't reach Redis": 1800}
    lab.expect("fleet", "Hosts in trouble", "For", lasted | {"silent|exporter is silent": 1200})
    lab.expect("host", "GPUs", "Reason", {"all|exporter is silent"}, host="silent")
    lab.expect("host", "GPUs", "Health", {"all": "broken"}, host="silent", at=22)
    check_despite(lab, trouble)


def test_fleet_says_for_how_long_and_for_whom_and_lists_the_calendar(lab, trouble):
    for host in ("open", "lent", "closed"):
        lab.host(host)
        lab.card(host, 0)
    for index, minute in ((1, 100), (2, 160)):
        lab.add("device_booked_timestamp_seconds", 60 * minute, **lab.card("open", index))
    lab.add("device_booked_timestamp_seconds", 60 * 50, **lab.card("open", 3, "busy"))
    lab.add("host_owner_info", 1, host="lent", owner="@vision", guests="preemptible")
    lab.add("host_owner_info", 1, host="lent", owner="speech", guests="preemptible")
    lab.add("host_owner_info", 1, host="closed", owner="speech", guests="none")
    for booking, kind, user, minute in (
        ("a", "reservation", "vision", 100),
        ("b", "reservation", "vision", 200),
        ("c", "reservation", "speech", 160),
        ("d", "drain", "admin", 300),
    ):
        labels = {"host": "open", "kind": kind, "user": user, "name": "x", "devices": "1-2"}
        lab.add("booking_start_timestamp_seconds", 60 * minute, **labels, booking=booking)

    rows = "open|H100", "open|H100|yes", "lent|H100", "closed|H100"
    for heading, cells in {
        "Free": (1, 2, 1, 1),
        "Access": ("open", "open", "owned", "closed"),
    }.items():
        lab.expect("fleet", "Where can I run?", heading, dict(zip(rows, cells, strict=True)))
    lab.expect("fleet", "Where can I run?", "Lasts", {"open|H100|yes": 3600})
    begins = {"open|booking|vision|x|1-2|a": 100, "open|booking|vision|x|1-2|b": 200}
    begins["open|maintenance|admin|x|1-2|d"] = 300
    begins = {row: 60_000 * minute for row, minute in begins.items()}
    lab.expect("fleet", "Bookings and maintenance", "Begins", begins, user="vision")
    owners = {"lent|@vision|preemptible", "lent|speech|preemptible", "closed|speech|none"}
    lab.expect("fleet", "Hosts with owners", "Owner", owners)
    check_despite(lab, trouble)


def test_work_on_ones_own_host_is_not_held_against_a_quota(lab):
    lab.host("a")
    lab.add("user_quota_gpus", 4, host="a", user="vision")
    for index in range(3):
        lab.lease(card := lab.card("a", index, "leased"), "vision", "train")
        labels = card | {"user": "vision", "name": "train"}
        lab.add("lease_preemptible_gpus", 0, **labels)
        if index:
            lab.add("lease_at_home_gpus", 1, **labels)
    lab.expect("fleet", "Quotas", "Held", {"vision": 1})
    lab.check()


def test_mean_utilisation_is_by_time_and_leaves_out_shares(lab, trouble):
    lab.host("a")
    lab.lease(lab.card("a", 0, "leased", load=0.9), "vision", "train", since=1)
    lab.lease(lab.card("a", 1, "leased", load=0.3), "vision", "eval", since=21)
    lab.lease(lab.card("a", 2, "leased", load=1), "speech", "decode", gpus=0.5, share=40)
    by_job = {"vision|train": 0.9, "vision|eval": 0.3}
    lab.expect("fleet", "Mean utilisation by job", "Utilisation", by_job)
    lab.expect("fleet", "Mean utilisation by user", "Utilisation", {"vision": 0.7})
    lab.expect("fleet", "Mean utilisation by user", "Wasted", {"vision": 0.3})
    check_despite(lab, trouble)


def test_wasted_cards_have_a_row_a_job(lab, trouble):
    lab.host("a")
    indices = iter(range(20))

    def card(load, state="leased"):
        return lab.card("a", next(indices), state, load=load)

    # It took three cards, and uses one. Another job of the same name began a minute later.
    lab.lease(card(0.9), "vision", "train")
    lab.lease(card(0), "vision", "train", idle_since=10)
    lab.lease(card(0), "vision", "train", idle_since=20)
    lab.lease(card(0), "vision", "train", since=1, idle_since=30)
    lab.lease(card(0.02), "language", "trickle")
    lab.lease(reserved := card(0), "robotics", "debugging", idle_since=0)
    lab.outsider(card(0, "busy"), "guest")
    # None of these is waste.
    lab.lease(reserved, "robotics", "nested", since=2, idle_since=2, gpus=0)
    lab.lease(card(0.02), "speech", "starting", since=30)
    lab.lease(card(0.02), "speech", "small", share=20)
    lab.lease(card(lambda minute: 0.3 * (minute > 38)), "speech", "woken")
    lab.lease(card(lambda minute: float(minute < 37)), "speech", "saving", idle_since=37)
    lab.lease(video := card(0.01), "speech", "video")
    lab.add("gpu_encoder_utilization_ratio", 0.8, host="a", uuid=video["uuid"])
    lab.outsider(card(0.9, "busy"), "worker")
    lab.outsider(card(0, "busy"), "newcomer", since=30)

    rows = {
        "vision|train|a||0": (2, 20 * 60, 0, 40 * GIB),
        "vision|train|a||60": (1, 10 * 60, 0, 20 * GIB),
        "language|trickle|a||0": (1, None, 0.02, 20 * GIB),
        "robotics|debugging|a||0": (1, 40 * 60, 0, 20 * GIB),
        "guest|(outside admit)|a": (1, None, 0, 20 * GIB),
    }
    for place, heading in enumerate(("GPUs", "Idle for", "Load", "Memory")):
        cells = {row: values[place] for row, values in rows.items() if values[place] is not None}
        lab.expect("fleet", "Who is wasting a card?", heading, cells)
    check_despite(lab, trouble)


def test_an_outsider_whose_memory_is_unknown_is_still_named(lab):
    lab.host("a")
    lab.outsider(lab.card("a", 0, "busy"), "guest", memory=None)
    lab.expect("fleet", "Use outside admit", "User", {"a|0|guest"})
    lab.expect("fleet", "Who is wasting a card?", "GPUs", {"guest|(outside admit)|a": 1})
    lab.expect("fleet", "Who is wasting a card?", "Memory", {})
    lab.check()


def test_host_has_one_row_for_each_gpu(lab, trouble):
    lab.host("a")
    shared = lab.card("a", 0, "leased", load=0.75)
    lab.lease(shared, "speech", "decode", share=12)
    lab.lease(shared, "robotics", "sim", since=5, share=8)
    lab.outsider(lab.card("a", 1, "busy"), "guest")
    lab.add("device_keeper_info", 1, **lab.card("a", 2, kept=1), user="vision", name="big")
    lab.card("a", 3, "drained", reason="drained by admin")
    lab.card("a", 4)
    lab.add("gpu_throttled", 1, host="a", uuid="a-4", reason="software_thermal")
    lab.add("gpu_throttled", 1, host="a", uuid="a-0", reason="power_cap")
    lab.add("gpu_temperature_celsius", 91, host="a", uuid="a-4")
    lab.add("gpu_power_watts", 700, host="a", uuid="a-0")
    lab.lease(lab.card("a", 5, "unhealthy", reason="lost"), "language", "tune")
    lab.add("gpu_info", 1, host="a", uuid="a-6", index=6, name="NVIDIA H100")
    lab.add("gpu_up", 1, host="a", uuid="a-6")
    for number, state in enumerate(("free", "leased")):
        names = {"host": "a", "uuid": f"mig-{number}"}
        instance = lab.device(names | {"device": f"6:{number}"}, state)
        lab.add("mig_memory_total_bytes", 40 * GIB, **names)
        lab.add("mig_memory_used_bytes", 10 * GIB * number, **names)
        lab.add("mig_activity_ratio", 0.8 * number, **names, unit="engine")
    lab.lease(instance, "biology", "fold")

    def column(heading, *cells):
        rows = {str(index): cell for index, cell in enumerate(cells) if cell is not None}
        if heading in ("Holder", "Reason"):
            rows = {f"{index}|{text}" for index, text in rows.items()}
        lab.expect("host", "GPUs", heading, rows, host="a")

    column("State", "leased", "busy", "kept", "drained", "free", "unhealthy", "leased")
    column("Health", "ok", "ok", "ok", "ok", "warning", "broken", "ok")
    column("Reason", "-", "-", "-", "drained by admin", "slowed by heat", "lost", "-")
    holders = "speech: decode +1", "guest, outside admit", "for vision: big", "-", "-"
    column("Holder", *holders, "language: tune", "biology: fold")
    column("Load", 0.75, 0, 0, 0, 0, None, 0.4)
    column("Memory", 0.25, 0.25, 0, 0.25, 0, None, 0.125)
    column("Heat", None, None, None, None, 91)
    column("Power", 700)
    check_despite(lab, trouble)


def schedule(lengths, at_once, start=0):
    """When each trial of these lengths begins and ends."""
    free_at, spans = [start] * at_once, []
    for length in lengths:
        spans.append((free_at[0], free_at[0] + length))
        heapq.heapreplace(free_at, spans[-1][1])
    return spans


def add_sweep(lab, name, *runs, until=None):
    """Each run is a schedule, and replaces the one before as --restart does."""

    def counts(minute):
        spans = [run for run in runs if run[0][0] <= minute][-1]
        done = sum(end <= minute for _, end in spans)
        pending = sum(begin > minute for begin, _ in spans)
        running = len(spans) - done - pending
        return {"pending": pending, "running": running, "done": done, "failed": 0}

    for state in counts(runs[0][0][0]):
        for metric in ("sweep_trials", "sweep_host_trials"):
            labels = {"host": "a", "user": "biology", "sweep": name, "state": state}
            lab.add(metric, lambda m, s=state: counts(m)[s], runs[0][0][0], until, **labels)


def test_time_left_is_right_for_trials_of_minutes_and_of_hours(tmp_path):
    lab = MadeUpLab(tmp_path, now=15 * HOUR + 1)

    def left(sweep, at, minutes, within=1):
        rows = {} if minutes is None else {f"biology|{sweep}": 60 * minutes}
        lab.expect("sweeps", "Sweeps", "Time left", rows, at, 60 * within, sweep=sweep)

    add_sweep(lab, "long", schedule([3 * HOUR] * 20, at_once=4))
    left("long", 2 * HOUR, None)  # no trial has ended yet
    for at in (3 * HOUR, 3 * HOUR + 10, 4 * HOUR, 6 * HOUR - 1, 14 * HOUR):
        left("long", at, 15 * HOUR - at)
    left("long", 15 * HOUR + 1, None)
    # The last round has one trial, and takes as long as the others.
    add_sweep(lab, "odd", schedule([3 * HOUR] * 9, at_once=4))
    left("odd", 4 * HOUR, 5 * HOUR)
    # Its cards came free an hour apart.
    spans = [(begin, begin + 3 * HOUR) for begin in range(0, 8 * HOUR, HOUR)]
    add_sweep(lab, "staggered", spans)
    left("staggered", 4 * HOUR + 30, 5 * HOUR + 30)
    add_sweep(lab, "short", schedule([2] * 120, at_once=4))
    left("short", 15, 45)
    # A quick try under the same name says nothing of the real run.
    add_sweep(lab, "again", schedule([1] * 20, 4), schedule([3 * HOUR] * 16, 4, start=10))
    left("again", 4 * HOUR + 10, 8 * HOUR)

    lengths = random.Random(0).choices(range(90, 151), k=24)
    add_sweep(lab, "uneven", spans := schedule(lengths, at_once=4))
    end = max(end for _, end in spans)
    for at in (end - 8 * HOUR, end - 4 * HOUR):
        left("uneven", at, end - at, within=HOUR)  # half a trial
    lab.scrape_twice()
    lab.check()


def test_time_left_is_right_for_a_sweep_that_began_yesterday(tmp_path):
    lab = MadeUpLab(tmp_path, now=20 * HOUR)
    add_sweep(lab, "days", schedule([18 * HOUR] * 6, at_once=2))
    lab.expect("sweeps", "Sweeps", "Time left", {"biology|days": 34 * 3600}, within=1800)
    lab.check()


def test_last_nights_sweep_is_still_there_in_the_morning(tmp_path):
    lab = MadeUpLab(tmp_path, now=9 * HOUR)
    add_sweep(lab, "night", schedule([30] * 8, at_once=4), until=HOUR + 15)
    # Its hosts went down in the middle of it.
    add_sweep(lab, "cut", schedule([30] * 12, at_once=4), until=45)

    def column(heading, night, cut, title="Sweeps", host=""):
        rows = {f"biology|night{host}": night, f"biology|cut{host}": cut}
        lab.expect("sweeps", title, heading, rows)

    column("Progress", 1, 1 / 3)
    column("Done", 8, 4)
    column("Pending", 0, 4)
    column("Running", 0, 0)
    column("Stopped for", 60 * (lab.now - 59), 60 * (lab.now - 44))
    column("Done", 8, 4, "Trials by host", "|a")
    lab.expect("sweeps", "Sweeps", "Time left", {})
    lab.expect("sweeps", "Done", None, 12)
    lab.check()
