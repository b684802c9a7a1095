"""The deployments that a storm strikes, side by side."""

import shlex
import threading
from dataclasses import dataclass, field

from faults import disk, faults_of_hosts, faults_of_labs, faults_of_processes, faults_of_redis
from faults.checks import THREE_CARDS, TWO_CARDS
from faults.sentinel import SentinelPool
from support import warm
from support.host import ADMIT, Host
from support.proxy import Proxy
from support.redis_server import RedisServer
from support.sshd import Network
from support.stepped_clock import SteppedClock


@dataclass
class Site:
    name: str
    hosts: list[Host]
    lanes: list[list]
    """The faults of one lane come one at a time, and those of different lanes overlap."""
    redis: RedisServer | SentinelPool | None = None
    redis_lock: object = field(default_factory=threading.Lock, kw_only=True)
    """Two lanes may strike the server, and neither can while the other has it down."""
    proxies: list[Proxy] = field(default_factory=list)
    workers_per_host: int = 2
    cards: str = THREE_CARDS
    """Each host's simulator file, without faults."""
    mig_layout: int | None = None
    has_sweeps: bool = False
    has_exporter: bool = False
    has_submitted_jobs: bool = False
    network: Network | None = None
    """With this, jobs are also offered to all the hosts, from any of them or from `login`."""
    login: Host | None = None
    homes: list[disk.Home] = field(default_factory=list)
    """With these, `submitter.py` runs on each host and on `login`, in its home."""
    power: object = field(default_factory=threading.Lock)
    """Held to kill supervisors or a whole host, so that the storm knows whose they were."""

    def command(self, origin, *arguments):
        """Run admit as the submitter on this host would, and return the ended process."""
        home = next(home for home in self.homes if home.host.name == origin)
        with self.power:
            process = home.host.spawn(*disk.BOUND_BY_MODES, ADMIT, *arguments, env=home.variables)
        process.ends(300)
        return process


def solo(folder, cleanup):
    """One host with no Redis: two whole cards, and one sliced by MIG."""
    cards = faults_of_hosts.mig_machine(0)
    host = _host(folder / "solo", cards, cleanup)
    lanes = [faults_of_processes.ALL, [*faults_of_hosts.DRIVER, faults_of_hosts.mig_sliced_anew]]
    lanes += [_folder_faults([host], cleanup), faults_of_processes.OF_SWEEPS]
    lanes += [faults_of_processes.OF_SUBMITTED_JOBS, _calendar_faults([host], cleanup)]
    work = {"workers_per_host": 3, "has_sweeps": True, "has_submitted_jobs": True}
    return Site("solo", [host], lanes, cards=cards, mig_layout=0, **work)


def lab(folder, cleanup):
    """Two hosts with an sshd each, a login host, and a Redis that loses its data in every way."""
    redis, proxies = _redis_behind_proxies(folder / "lab-redis", cleanup)
    hosts = [_host(folder / f"lab{n}", THREE_CARDS, cleanup, proxies[n]) for n in range(2)]
    for host in hosts:
        host.env["ADMIT_TTL"] = "2s"
    login = _host(folder / "login", 0, cleanup, redis)
    login.env["ADMIT_SIMULATE"] = ""
    network = Network(folder / "lab-network", hosts, [login])
    for host in (*hosts, login):
        host.env |= warm.remote_admit()
    lanes = [faults_of_redis.KEEPING_DATA, faults_of_redis.LOSING_DATA, faults_of_processes.ALL]
    lanes.append([*faults_of_hosts.DRIVER, *_folder_faults(hosts, cleanup)])
    lanes.append(faults_of_processes.OF_SWEEPS + faults_of_processes.OF_THE_EXPORTER)
    lanes.append(
        [*faults_of_processes.OF_SUBMITTED_JOBS, faults_of_redis.host_cut_off_from_ssh_too]
    )
    lanes.append(_calendar_faults(hosts, cleanup))
    work = {"has_sweeps": True, "has_exporter": True, "has_submitted_jobs": True}
    return Site("lab", hosts, lanes, redis, proxies, network=network, login=login, **work)


def containers(folder, cleanup):
    """The same cards from two claim folders, so that only the lease keeps them apart.

    That takes a Redis that keeps its data, `on_outage = "wait"`, and a TTL longer than any fault.
    """
    redis, proxies = _redis_behind_proxies(folder / "containers-redis", cleanup)
    first = _host(folder / "container0", THREE_CARDS, cleanup, proxies[0])
    hosts = [first, _host(folder / "container1", None, cleanup, proxies[1], first)]
    for host in hosts:
        host.env |= {"ADMIT_TTL": "30s", "ADMIT_ON_OUTAGE": "wait"}
    lanes = [faults_of_redis.KEEPING_DATA, faults_of_processes.ALL]
    lanes.append(_calendar_faults(hosts, cleanup))
    return Site("containers", hosts, lanes, redis, proxies)


def sentinel(folder, cleanup):
    """One host, with the shipped Sentinel deployment and its ACL."""
    pool = SentinelPool(folder / "sentinel-redis")
    cleanup.callback(pool.kill)
    host = _host(folder / "sentinel", TWO_CARDS, cleanup, pool.start())
    host.env["ADMIT_TTL"] = "2s"
    return Site("sentinel", [host], [[faults_of_redis.sentinel_failover]], pool)


def annex(folder, cleanup):
    """One host with no Redis, to which happens all that does in a lab."""
    host = _host(folder / "annex", THREE_CARDS, cleanup)
    homes, lanes = _homes([host], cleanup)
    return Site("annex", [host], lanes, workers_per_host=1, homes=homes)


def campus(folder, cleanup):
    """The same for two hosts and a login host, whose Redis also loses its data."""
    redis, proxies = _redis_behind_proxies(folder / "campus-redis", cleanup)
    hosts = [_host(folder / f"campus{n}", THREE_CARDS, cleanup, proxies[n]) for n in range(2)]
    login = _host(folder / "campus-login", 0, cleanup, redis)
    login.env["ADMIT_SIMULATE"] = ""
    homes, lanes = _homes([*hosts, login], cleanup)
    usual = [host.env for host in hosts]
    for home in homes:
        home.host.env["ADMIT_TTL"] = "2s"
        home.variables["ADMIT_REMOTE_ADMIT"] = shlex.join([*disk.BOUND_BY_MODES, ADMIT])
        home.host.env = home.host.env | home.variables  # for its sshd to pass on
    network = Network(folder / "campus-network", hosts, [login])
    for host, variables in zip(hosts, usual, strict=True):
        host.env = variables | {name: host.env[name] for name in ("ADMIT_SSH", "ADMIT_HOSTS")}
    lanes.append(faults_of_redis.KEEPING_DATA + faults_of_redis.LOSING_DATA)
    more = {"network": network, "login": login, "homes": homes}
    return Site("campus", hosts, lanes, redis, proxies, workers_per_host=1, **more)


SITES = {site.__name__: site for site in (solo, lab, containers, sentinel, annex, campus)}


def _homes(hosts, cleanup):
    """A home and a clock for each host's submitter, and the lanes of faults that go with those."""
    homes, mounted = [disk.Home(host.folder) for host in hosts], []
    for host, home in zip(hosts, homes, strict=True):
        mounted.append(cleanup.enter_context(disk.small_disk(home.disk, "256m")))
        home.host, home.clock = host, SteppedClock(host.folder)
        home.variables = {"ADMIT_STATE_DIR": str(home.path), **home.clock.variables}
    of_homes = faults_of_labs.OF_HOMES + [faults_of_labs.state_dir_full] * all(mounted)
    of_power = faults_of_labs.OF_POWER + faults_of_processes.OF_SUBMITTED_JOBS
    return homes, [of_power, faults_of_labs.OF_PEOPLE, of_homes]


def _host(folder, gpus, cleanup, redis=None, like=None):
    host = Host(folder, gpus, redis, like)
    for shared in (host.lock_dir, host.lasting_dir, folder / "ctx"):
        shared.mkdir()
        shared.chmod(0o1777)
    cleanup.callback(host.stop)
    return host


def _redis_behind_proxies(folder, cleanup):
    redis = RedisServer(folder, "--appendonly", "yes", "--appendfsync", "no")
    cleanup.callback(redis.kill)
    proxies = [Proxy(redis), Proxy(redis)]
    for proxy in proxies:
        cleanup.callback(proxy.close)
    return redis, proxies


def _calendar_faults(hosts, cleanup):
    mounted = [cleanup.enter_context(disk.small_disk(host.lasting_dir, "32m")) for host in hosts]
    faults = [faults_of_processes.booker_killed]
    return faults + [faults_of_hosts.lasting_folder_full] * all(mounted)


def _folder_faults(hosts, cleanup):
    mounted = [cleanup.enter_context(disk.small_disk(host.lock_dir)) for host in hosts]
    faults = [faults_of_hosts.claim_folder_read_only, faults_of_hosts.claim_file_deleted]
    return faults + [faults_of_hosts.claim_folder_full] * all(mounted)
