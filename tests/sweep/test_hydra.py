"""The Hydra launcher, under a real Hydra."""

import dataclasses
import inspect
import json
import signal
import sys

import pytest
from hydra_plugins.admit_launcher.launcher import AdmitLauncherConf

import admit
from support import ROOT, until

from . import recipes

OUTCOMES = """
import json, os, sys, threading, hydra
from admit.hydra.multirun import Multirun

class Odd(Exception):
    def __init__(self, one, two):
        super().__init__(f"{one} {two}")

class Mine(Exception):
    pass

def spy(*arguments, launch=Multirun.launch):
    jobs = launch(*arguments)
    seen = [[job.status.name, repr(job._return_value)] for job in jobs]
    print(json.dumps([type(jobs[1]._return_value) is Mine, *seen]))
    return jobs

@hydra.main(version_base=None)
def main(cfg):
    if cfg.end == "raise":
        raise Mine("diverged")
    if cfg.end == "odd":
        raise Odd(1, 2)
    if cfg.end == "killed":
        os.kill(os.getpid(), 9)
    if cfg.end == "lock":
        return threading.Lock()
    return {"cards": os.environ["ADMIT_GPU_COUNT"], "job": os.environ["ADMIT_TRIAL"]}

Multirun.launch = spy
main()
"""


def multirun(host, *overrides):
    recipes.install(host, "Hydra")
    return host.spawn(sys.executable, "train.py", "-m", "hydra/launcher=admit", *overrides)


def test_8_trials_on_2_gpus_never_overlap_and_start_as_cards_come_free(make_host, redis):
    host = make_host(2, redis)
    (host.folder / "gate").touch()
    process = multirun(host, "lr=range(8)")
    for finished in range(8):
        # One card stays busy throughout, so nothing but a release can be what starts the next.
        until(lambda: len(host.ledger.runs()) == min(finished + 2, 8))  # noqa: B023
        host.finish(finished + 1 if finished < 7 else 0)
    assert process.ends() == 0, process.err
    runs = host.ledger.runs()
    assert len({run.pid for run in runs}) == len({run.lease for run in runs}) == 8
    assert host.ledger.overlaps() == 0
    (outputs,) = host.folder.glob("multirun/*/*")
    assert len(list(outputs.glob("[0-7]/.hydra/config.yaml"))) == 8
    host.assert_clean()


@pytest.mark.parametrize("restart", [True, pytest.param(False, marks=pytest.mark.soak)])
def test_values_and_exceptions_reach_the_sweeper(host, restart):
    (host.folder / "app.py").write_text(OUTCOMES)
    options = "hydra/launcher=admit", "hydra.launcher.n=2", "hydra.launcher.quiet=true"
    options += (f"hydra.launcher.restart={restart}",)
    process = host.spawn(sys.executable, "app.py", "-m", *options, "+end=ok,raise,odd,killed,lock")
    assert process.ends() == 1
    same_class, returned, raised, odd, killed, unpicklable = json.loads(process.out)
    assert same_class
    assert returned == ["COMPLETED", "{'cards': '2', 'job': '0'}"]
    assert raised == ["FAILED", "Mine('diverged')"]
    assert odd == ["FAILED", "RuntimeError('Odd: 1 2')"]
    assert killed == ["FAILED", "AdmitError('job #3 was killed by signal 9')"]
    assert "return plain data" in unpicklable[1]
    assert 'raise Mine("diverged")' in process.err


def test_ctrl_c_stops_the_jobs(host):
    (host.folder / "gate").touch()
    process = multirun(host, "lr=1,2", "hydra.launcher.parallel=1")
    host.running("1")
    process.send_signal(signal.SIGINT)
    assert process.ends() == -signal.SIGINT
    host.assert_clean()


def test_a_preempted_job_runs_again(make_host):
    host = make_host(1)
    (host.folder / "gate").touch()
    process = multirun(host, "lr=1", "hydra.launcher.preemptible=true")
    host.running("1")
    host.admit("run", "true")
    until(lambda: len(host.ledger.runs()) == 2)
    host.finish(1)
    assert process.ends() == 0, process.err
    assert "and will run again" in process.out


def test_a_multirun_inside_a_lease_names_the_key_that_leaves_it(host):
    recipes.install(host, "Hydra")
    command = "run", "--", sys.executable, "train.py", "-m", "hydra/launcher=admit"
    assert "hydra.launcher.no_nest=true" in host.admit(*command, "lr=0").out
    host.admit(*command, "hydra.launcher.no_nest=true", "lr=1")
    nested, apart = host.ledger.runs()
    assert nested.uuids != apart.uuids


def test_a_multirun_has_the_variables_project_and_ends_with_its_users_work(host):
    host.env["ADMIT_PROJECT"] = "vision"
    (host.folder / "gate").touch()
    process = multirun(host, "lr=1,2,3,4")
    until(lambda: len(host.ledger.runs()) == 2 and host.scan().waiters)
    assert [claim.request.project for claim in host.scan().held] == ["vision"] * 2
    assert "warning" not in host.admit("cancel", "--mine").err
    assert (process.ends(), len(host.ledger.runs())) == (1, 2)


def test_a_bad_option_is_one_message(host):
    process = multirun(host, "lr=1", "hydra.launcher.share=10")
    assert process.ends() == 1
    assert "hydra.launcher.share: '10' needs a unit" in process.err
    assert "Traceback" not in process.err


def test_the_keys_are_the_librarys_keywords_and_the_manual_has_the_rest():
    keys = {field.name for field in dataclasses.fields(AdmitLauncherConf)} - {"_target_"}
    keywords = set(inspect.signature(admit.acquire).parameters)
    assert keywords - keys == {"set_env"}
    assert keys - keywords == {"parallel", "restart", "live"}
    manual = (ROOT / "docs/jobs/hydra.md").read_text()
    assert all(f"`hydra.launcher.{key}`" in manual for key in keys - keywords)
