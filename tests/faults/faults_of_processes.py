"""SIGKILL and SIGSTOP, at whatever point the victim has reached."""

import contextlib
import signal
import time

import psutil

from admit.model.timings import UNRESPONSIVE_AFTER
from faults.checks import stopped
from faults.demand import Demand
from faults.faults_of_hosts import DRIVER_REFUSES
from faults.services import REQUEUE_AFTER
from support import until
from support.submitting import kill, runners


def wrapper_killed(strike):
    _kill(strike, _wrapper_of_a_running_job(strike))


def wrapper_stopped(strike):
    _stop(strike, _wrapper_of_a_running_job(strike))


def holder_killed_with_its_job(strike):
    _kill(strike, strike.find(lambda: _holders(strike)), with_job=True)


def holder_stopped(strike):
    _stop(strike, strike.find(lambda: _holders(strike)))


def waiter_killed(strike):
    _kill(strike, strike.find(lambda: _waiters(strike)))


def waiter_stopped(strike):
    _stop(strike, strike.find(lambda: _waiters(strike)))


def sweep_runner_killed(strike):
    _kill(strike, strike.find(lambda: strike.crowd.all_of(strike.site, "sweep")))


def sweep_runner_stopped(strike):
    _stop(strike, strike.find(lambda: strike.crowd.all_of(strike.site, "sweep")), REQUEUE_AFTER)


def job_runner_killed(strike):
    if runner := _job_runner(strike):
        with strike.landed():
            kill([runner])


def job_runner_stopped(strike):
    if runner := _job_runner(strike):
        with strike.landed(), contextlib.suppress(psutil.NoSuchProcess), stopped(runner):
            strike.last(UNRESPONSIVE_AFTER)


def exporter_killed(strike):
    _kill(strike, strike.find(lambda: strike.crowd.all_of(strike.site, "exporter")))


def exporter_stopped(strike):
    _stop(strike, strike.find(lambda: strike.crowd.all_of(strike.site, "exporter")))


def booker_killed(strike):
    """In the middle of a change to the calendar, if one comes soon."""
    if booker := strike.find(lambda: strike.crowd.all_of(strike.site, "booker")):
        deadline = time.monotonic() + strike.rng.uniform(0, 3)
        while time.monotonic() < deadline and not any(booker.host.lasting_dir.glob("*.draft")):
            time.sleep(0.005)
        _kill(strike, booker)
        strike.last(10)  # its successor needs some seconds to see a booking through


def helper_killed(strike):
    def helpers():
        return [
            helper
            for host in strike.site.hosts
            for helper in (*host.helpers(), *host.resident_helpers())
        ]

    if helper := strike.find(helpers):
        with strike.landed(refuses=DRIVER_REFUSES), contextlib.suppress(psutil.NoSuchProcess):
            helper.kill()
            until(lambda: helper.status() == psutil.STATUS_ZOMBIE)


def _kill(strike, victim, with_job=False):
    if victim and not victim.ended:
        with strike.landed():
            strike.crowd.kill(victim, with_job)


def _stop(strike, victim, about=UNRESPONSIVE_AFTER):
    if victim and not victim.ended:
        with strike.landed(stopped=victim.name):
            victim.process.send_signal(signal.SIGSTOP)
            strike.last(about)
            victim.process.send_signal(signal.SIGCONT)


def _wrapper_of_a_running_job(strike):
    """The job is long and unseen by NVML, so that a guard that fails is not covered by luck."""
    host = strike.rng.choice(strike.site.hosts)
    wrapper = strike.crowd.submit(strike.site, host, Demand({}, 1.5, visible=False))
    strike.find(lambda: [wrapper] * (wrapper in _holders(strike) or wrapper.ended), seconds=30)
    return wrapper if wrapper in _holders(strike) else None


def _job_runner(strike):
    return strike.find(lambda: [runner for host in strike.site.hosts for runner in runners(host)])


def _holders(strike):
    return _clients(strike, (ask for _, ask in strike.log.running()))


def _waiters(strike):
    return _clients(strike, strike.log.waiting())


def _clients(strike, asks):
    """One that has submitted a job neither waits nor holds, since its runner does."""
    clients = (strike.crowd.clients.get(ask.client) for ask in asks if ask.site == strike.site.name)
    return [client for client in clients if client and client.way != "submit" and not client.ended]


ALL = [
    wrapper_killed,
    wrapper_stopped,
    holder_killed_with_its_job,
    holder_stopped,
    waiter_killed,
    waiter_stopped,
    helper_killed,
]
OF_SWEEPS = [sweep_runner_killed, sweep_runner_stopped]
OF_SUBMITTED_JOBS = [job_runner_killed, job_runner_stopped]
OF_THE_EXPORTER = [exporter_killed, exporter_stopped]
