"""Checking Redis, its settings, and this host's name and clock in the pool."""

import contextlib
import re
import time
from dataclasses import replace

from admit.errors import DriverError, PasswordRefused, StoreDown, StoreError
from admit.machine.machine import Machine
from admit.manage.doctor.findings import OK, PROBLEM, WARNING, Findings
from admit.model.claim import Claim
from admit.util.ids import new_id
from admit.util.text import quoted
from admit.util.users import current_user
from admit.views.fleet import namesakes

_LARGEST_CLOCK_ERROR = 5.0
_TIMERS_DELAY = 10.0
# Redis 7 replays its append-only file with the default user's rights. So does Valkey, which gives
# its `redis_version` as 7.2.4.
_REPLAYS_AS_DEFAULT = "7."
_SAFE_RULE = "`user default off ~* &* +@all`"


def check_pool(machine: Machine) -> Findings:
    if not machine.has_redis:
        if way := machine.way_to_join():
            yield WARNING, f"not set, though a pool is published on this host; {way}"
        else:
            yield OK, "not set, so this host stands alone; `admit server` joins several"
        return
    from admit.store.connection import OLDEST_REDIS

    connection = machine.connection
    try:
        connection.call("PING")
    except StoreDown as outage:
        yield PROBLEM, f"{outage}; {_outage_remedy(machine)}"
        return
    except PasswordRefused as error:
        way = machine.way_to_join()
        yield PROBLEM, f"{error}, or {way}" if way else str(error)
        return
    info = {}
    with contextlib.suppress(StoreError):  # an ACL may forbid it
        info = connection.call("INFO")
    version = str(info.get("valkey_version") or info.get("redis_version") or "unknown")
    if (numbers := tuple(map(int, re.findall("[0-9]+", version)))) and numbers < OLDEST_REDIS:
        yield PROBLEM, f"version {version} is too old; use Redis 6.2 or later, or Valkey"
        return
    claim_id = new_id()
    trial = Claim(claim_id, user=current_user(), devices=(f"doctor-{claim_id}",), token=claim_id)
    machine.leases.commit(replace(trial, ttl=5), [0])
    machine.leases.release(trial)
    namespace = quoted(machine.namespace)
    yield OK, f"{connection.address}, version {version}, takes leases in {namespace}"
    if info.get("maxmemory") and (policy := info.get("maxmemory_policy")) != "noeviction":
        yield WARNING, f"{policy} can evict leases; set maxmemory-policy to noeviction"
    if info.get("aof_enabled") == 0:
        yield WARNING, "a restart would lose sweeps, policy and history; set appendonly to yes"
    else:
        at_risk = str(info.get("redis_version")).startswith(_REPLAYS_AS_DEFAULT)
        yield from _check_default_user(machine, at_risk)
    yield from _check_old_passwords(machine)
    if abs(error_seconds := connection.now() - time.time()) > _LARGEST_CLOCK_ERROR:
        yield WARNING, f"its clock is {error_seconds:+.0f} s from this host's; turn on NTP on both"
    with contextlib.suppress(DriverError):
        if namesakes(machine):
            name = quoted(machine.settings.host)
            yield WARNING, f"another machine in the pool is also called {name}; set host on one"


def _outage_remedy(machine: Machine) -> str:
    """What to do about a Redis that is down.

    Only its owner is told to run `admit server`: anyone else would start a second pool.
    """
    from admit.manage.redis_server import Server

    if Server(machine.settings).made(machine.settings.redis_url or ""):
        return "it is yours, so start it again with `admit server --detach`"
    return "ask whoever runs it to start it again, or correct redis_url if it has moved"


def _check_old_passwords(machine: Machine) -> Findings:
    """For the user of `admit server`, whose timer for an old password may have been killed."""
    from admit.manage.old_passwords import read_old_passwords
    from admit.manage.redis_server import Server

    old = read_old_passwords(Server.folder_for(machine.settings))
    if any(one.is_overdue(time.time() - _TIMERS_DELAY) for one in old):
        fix = "run `admit server --end-old-password`"
        yield PROBLEM, f"your server's old password should have ended, and has not; {fix}"


def _check_default_user(machine: Machine, at_risk: bool) -> Findings:
    """Look for a default user with no rights, which can lose every key at a restart."""
    loss = "a restart of Redis 7 or Valkey drops every key if its default user has no rights"
    try:
        reply = machine.connection.call("ACL", "GETUSER", "default") or []
    except StoreDown:
        return  # a hosted service may have no such command
    except StoreError:
        if at_risk and not _may_ask_who_it_is(machine):
            yield WARNING, f"{loss}, as in release 0.1's rules; see that users.acl has {_SAFE_RULE}"
        return
    rules = dict(zip(reply[::2], reply[1::2], strict=True))
    if rules and not (rules["commands"].startswith("+@all") and "*" in "".join(rules["keys"])):
        fix = f"write {_SAFE_RULE} in its ACL file, and run ACL LOAD"
        yield PROBLEM if at_risk else WARNING, f"{loss}, and this one's lacks them; {fix}"


def _may_ask_who_it_is(machine: Machine) -> bool:
    """Whether the ACL allows `ACL WHOAMI`, which tells the safe shipped rules from 0.1's."""
    try:
        machine.connection.call("ACL", "WHOAMI")
    except StoreError:
        return False
    return True
