"""Telling whether two hosts are in one pool, with one release, before one sends the other work."""

import contextlib

import admit
from admit.batch.hosts import known_redis
from admit.errors import AdmitError, ConfigError, StoreDown
from admit.machine.machine import Machine
from admit.util import records
from admit.util.text import quoted
from admit.util.users import current_user


def pool_terms(machine: Machine) -> records.Record:
    """What another host needs to tell whether it is in this one's pool."""
    epoch = None
    if machine.has_redis:
        try:
            epoch = _epoch(machine)
        except StoreDown as outage:
            machine.note_outage(outage, "a job for several hosts can't start until it is back")
    return {"user": current_user(), "namespace": machine.settings.namespace, "epoch": epoch}


def offer_terms(machine: Machine) -> records.Record:
    """`pool_terms`, with what can spare a host that is offered a job from asking Redis itself."""
    if (terms := pool_terms(machine))["epoch"]:
        with contextlib.suppress(StoreDown):
            terms["policy"] = machine.registry.policy().values
            terms["proof"] = known_redis.proof_of(machine.settings, terms["epoch"])
    return terms


def require_same_pool(machine: Machine, question: records.Record) -> None:
    """Raise unless this host would take and report a job where the caller looks for it."""
    fix = "give it the same redis_url and namespace in its config file"
    if question["user"] != current_user():
        cause = f"you are {current_user()} there, and {question['user']} here"
        raise ConfigError(cause, "use one account name on all hosts")
    if not machine.has_redis:
        way = machine.way_to_join()
        raise ConfigError("it has no redis_url in a login by SSH", f"{way} there" if way else fix)
    if question["namespace"] != machine.namespace:
        raise ConfigError(f"it is in the namespace {quoted(machine.namespace)}", fix)
    settings, epoch, proof = machine.settings, question["epoch"], question.get("proof")
    if proof and known_redis.is_known(settings, epoch, proof):
        return
    try:
        if epoch not in (None, _epoch(machine)):
            raise ConfigError(f"it uses another Redis, at {machine.connection.address}", fix)
        if proof:
            known_redis.remember(settings, epoch)
    except StoreDown as outage:
        machine.say(f"{outage}; it can't take the job until that is back")


def _epoch(machine: Machine) -> str:
    from admit.batch.records.lookup import JobLookup

    return JobLookup(machine).store.epoch()


def another_release(version: object) -> AdmitError:
    cause = f"it has admit {admit.__version__}, and this host {quoted(version)[1:-1]}"
    return AdmitError(cause, "install the same release on both")
