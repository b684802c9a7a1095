import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import pytest

from support import warm
from support.host import Host
from support.proxy import Proxy
from support.redis_server import RedisServer
from support.sshd import Network
from support.submitting import crashes_of_runners

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
# Hypothesis mines the project's files for constants to try. That takes each worker seconds, and
# lets an edit anywhere change the examples.
with contextlib.suppress(ImportError, AttributeError):  # older versions don't
    from hypothesis.internal.conjecture import providers

    _no_constants = providers._local_constants
    providers._get_local_constants = lambda: _no_constants


def pytest_configure():
    """Let the tests' processes hear Ctrl-C and a hang-up, even if pytest runs under `nohup ... &`.

    A child inherits an ignored signal, but not a handler, so a handler that does nothing is used.
    """
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_sessionstart(session):
    """Give each worker a session. Linux shares the cores out by session, and each job has its own.

    Workers in one session starve, and the servers and jobs that wait for them run on meanwhile.
    """
    if hasattr(session.config, "workerinput"):
        os.setsid()


def pytest_collection_modifyitems(items):
    """Begin with the storm, which is much the longest, so that no run ends by waiting for it."""
    items.sort(key=lambda item: item.path.name != "test_storm.py")


@pytest.fixture
def scratch():
    """Unlike `tmp_path`, other users can enter it, and it is short enough for a socket."""
    folder = Path(tempfile.mkdtemp(prefix="admit-test-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def make_redis(scratch):
    servers = []

    def make(*options, **keywords):
        servers.append(RedisServer(scratch / f"redis{len(servers)}", *options, **keywords))
        return servers[-1]

    yield make
    for server in servers:
        server.kill()


@pytest.fixture
def redis(make_redis):
    return make_redis()


@pytest.fixture(params=["with Redis", "without Redis"])
def any_redis(request, make_redis):
    return make_redis() if request.param == "with Redis" else None


@pytest.fixture
def make_host(scratch):
    hosts = []

    def make(gpus=2, redis=None, like=None):
        hosts.append(Host(scratch / f"node{len(hosts)}", gpus, redis, like))
        return hosts[-1]

    yield make
    for host in hosts:
        host.stop()


@pytest.fixture
def host(make_host):
    """Two GPUs and no Redis."""
    return make_host()


@pytest.fixture
def make_lab(make_host, redis, scratch):
    """Hosts with an sshd and a card each, and `login`, which has neither.

    Each host reaches Redis through its entry in `proxies`, if asked for.
    """
    proxies = []

    def make(count=2, gpus=1, shared=False, cut_off=False):
        proxies.extend(Proxy(redis) for _ in range(count * cut_off))
        hosts = [make_host(gpus, proxies[n] if cut_off else redis) for n in range(count)]
        login = make_host(0, redis)
        login.env["ADMIT_SIMULATE"] = ""
        for host in (*hosts, login) if shared else ():
            host.env["ADMIT_STATE_DIR"] = str(scratch / "home")
        network = Network(scratch / "network", hosts, [login])
        for host in (*hosts, login):
            host.env |= warm.remote_admit()
        return SimpleNamespace(hosts=hosts, login=login, network=network, proxies=proxies)

    yield make
    for proxy in proxies:
        proxy.close()


@pytest.fixture
def login(make_host, host, scratch):
    """A machine with no GPU, from which `--on any` reaches `host`. There is no Redis."""
    client = make_host(0)
    client.env |= {k: v for k, v in host.env.items() if k.startswith("TEST_")}
    client.env |= {"ADMIT_SIMULATE": "", **warm.remote_admit()}
    Network(scratch / "network", [host], [client])
    return client


@pytest.fixture
def no_runner_crashes(scratch):
    yield
    assert not (crashes := crashes_of_runners(scratch)), crashes[0]


@pytest.fixture
def users():
    """Two uids, for `user=`. They have no account, so admit shows them as numbers."""
    if os.geteuid() != 0:
        pytest.skip("only root can run a command as another user")
    return 61001, 61002
