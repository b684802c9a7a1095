from types import SimpleNamespace

import pytest

from support.proxy import Proxy
from support.sshd import Network


@pytest.fixture(autouse=True)
def no_runner_crashes(scratch):
    yield
    for log in scratch.glob("**/runner.log"):
        assert "Traceback" not in log.read_text(), log.read_text()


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
        return SimpleNamespace(hosts=hosts, login=login, network=network, proxies=proxies)

    yield make
    for proxy in proxies:
        proxy.close()
