import contextlib

import pytest

from faults.disk import small_disk
from support.proxy import Proxy


@pytest.fixture
def proxy(redis):
    with contextlib.closing(Proxy(redis)) as proxy:
        yield proxy


@pytest.fixture
def lab(make_lab):
    """Two hosts, each with its one card held by `gate`."""
    lab = make_lab(cut_off=True)
    lab.gates = [host.hold("gate") for host in lab.hosts]
    return lab


@pytest.fixture
def patience():
    """Seconds to wait for what a promise says will happen."""
    return 40


@pytest.fixture
def on_small_disk(scratch):
    """It asks for `scratch` so as to unmount before that is removed."""
    with contextlib.ExitStack() as mounts:

        def move(host):
            if not mounts.enter_context(small_disk(host.lock_dir)):
                pytest.skip("this user may not mount a tmpfs")

        yield move
