"""The recipe for a Dask worker, with a real scheduler."""

import os
import re

import pytest
from sweep import recipes

from .listeners import listening

pytestmark = pytest.mark.recipes


def test_a_workers_tasks_run_on_its_card_until_the_cluster_shuts_down(host):
    from distributed import Client

    (commands,) = recipes.blocks("Ray and Dask workers", "sh")
    (command,) = (line for line in commands.splitlines() if "dask" in line)
    host.hold("neighbour", "--devices", 0)
    on_loopback = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"
    host.spawn("dask", "scheduler", *on_loopback).says("Scheduler at")
    worker = host.spawn("sh", "-ec", re.sub("SCHEDULER|ADDRESS", "127.0.0.1", command))
    with Client("tcp://127.0.0.1:8786") as client:
        task = client.submit(os.getenv, "CUDA_VISIBLE_DEVICES", resources={"GPU": 1})
        assert task.result(60) == "1"
        assert host.states() == ["leased", "leased"]
        private, public = listening(host)
        assert len(private) >= 4, "the scheduler and the worker each have a port and a dashboard"
        assert not public
        client.shutdown()
    assert worker.ends() == 0, worker.err
    host.finish("neighbour")
    host.assert_clean()
