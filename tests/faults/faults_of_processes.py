"""SIGKILL and SIGSTOP, at whatever point the victim has reached."""

import contextlib
import signal

import psutil

from admit.host.folder import ASLEEP_AFTER
from faults.demand import Demand


def wrapper_killed(strike):
    if victim := _wrapper_of_a_running_job(strike):
        with strike.landed():
            strike.crowd.kill(victim)


def wrapper_stopped(strike):
    _stop(strike, _wrapper_of_a_running_job(strike))


def holder_killed_with_its_job(strike):
    if victim := strike.find(lambda: _holders(strike)):
        with strike.landed():
            strike.crowd.kill(victim, with_job=True)


def holder_stopped(strike):
    _stop(strike, strike.find(lambda: _holders(strike)))


def waiter_killed(strike):
    if victim := strike.find(lambda: _waiters(strike)):
        with strike.landed():
            strike.crowd.kill(victim)


def waiter_stopped(strike):
    _stop(strike, strike.find(lambda: _waiters(strike)))


def helper_killed(strike):
    def helpers():
        return [helper for host in strike.site.hosts for helper in host.helpers()]

    if helper := strike.find(helpers):
        with strike.landed(refuses="NVIDIA driver"), contextlib.suppress(psutil.NoSuchProcess):
            helper.kill()


def _stop(strike, victim):
    if victim:
        with strike.landed():
            victim.process.send_signal(signal.SIGSTOP)
            strike.last(ASLEEP_AFTER)
            victim.process.send_signal(signal.SIGCONT)


def _wrapper_of_a_running_job(strike):
    """The job is long and unseen by NVML, so that a guard that fails is not covered by luck."""
    host = strike.rng.choice(strike.site.hosts)
    wrapper = strike.crowd.submit(strike.site, host, Demand({}, 1.5, visible=False))
    strike.find(lambda: [wrapper] * (wrapper in _holders(strike) or wrapper.ended), seconds=30)
    return None if wrapper.ended else wrapper


def _holders(strike):
    return _clients(strike, (ask for _, ask in strike.log.running()))


def _waiters(strike):
    return _clients(strike, strike.log.waiting())


def _clients(strike, asks):
    clients = (strike.crowd.clients.get(ask.client) for ask in asks if ask.site == strike.site.name)
    return [client for client in clients if client and client.way != "sweep" and not client.ended]


ALL = [
    wrapper_killed,
    wrapper_stopped,
    holder_killed_with_its_job,
    holder_stopped,
    waiter_killed,
    waiter_stopped,
    helper_killed,
]
