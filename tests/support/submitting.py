"""Submitting jobs on a simulated host, and looking at them."""

import contextlib
import json
import shutil
import signal

import psutil

from admit.batch.runner import forks, main, supervisor
from support import until
from support.host import job
from support.sshd import on_far_host


def submit(host, *arguments, **options):
    """Run `admit submit`, and return the id."""
    return host.admit("submit", *arguments, **options).out.strip()


def submit_held(host, tag, *arguments, ledger=None, **job_options):
    """Submit a job that runs until `finish(tag)` on the host whose ledger is given."""
    done = (ledger or host.ledger).path.with_name(f"{tag}.done")
    command = job(tag=tag, until=done, **job_options)
    return submit(
        host, "--name", tag, *arguments, "--", *(on_far_host(command) if ledger else command)
    )


def jobs(host, *arguments, **options):
    return json.loads(host.admit("jobs", "--json", *arguments, **options).out)["jobs"]


def status_of(host, job_id):
    return jobs(host, job_id)[0]


def becomes(host, job_id, state, seconds=40):
    """Wait for a job to be in this state, and return its status."""
    found = []

    def is_so():
        found.append(status_of(host, job_id))
        return found[-1]["state"] == state

    until(is_so, seconds, lambda: found[-1])
    return found[-1]


def runners(host):
    """A forker has its runner's name for a moment, and is left out."""
    return _unforked(_named(host, main.PROCESS_NAME))


def supervisors(host):
    return _named(host, supervisor.PROCESS_NAME)


def forkers(host):
    """A supervisor has its forker's name for a moment, and is left out."""
    return _unforked(_named(host, forks.FORKER_NAME))


def spares(host):
    return _named(host, forks.SPARE_NAME)


def kill_runners(host):
    kill(until(lambda: runners(host)))


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    until(lambda: not any(map(_is_alive, processes)))


def reboot(host):
    """End every process at once, and empty the claim folder. An sshd stays, as if started again."""
    while processes := frozen(host):
        kill(processes)
    shutil.rmtree(host.lock_dir)


def frozen(host):
    """Stop all of a host's processes, and return them."""
    processes = []
    while fresh := [process for process in host.processes() if process not in processes]:
        send(fresh, signal.SIGSTOP)
        processes += fresh
    return processes


def terminate(processes):
    """Give stopped processes SIGTERM at one moment, as init does at a shutdown."""
    send(processes, signal.SIGTERM)
    send(processes, signal.SIGCONT)


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def runner_logs(host):
    return "".join(
        path.read_text() for path in host.folder.glob("state/jobs-*/spools/*/runner.log")
    )


def crashes_of_runners(folder):
    """What any runner or supervisor under `folder` has logged since its first traceback."""
    texts = (log.read_text() for log in folder.glob("**/runner.log"))
    return [f"crash: {text[text.find('Traceback') :]}" for text in texts if "Traceback" in text]


def _named(host, name):
    found = []
    for process in host.processes():
        with contextlib.suppress(psutil.Error):
            if process.name() == name:
                found.append(process)
    return found


def _unforked(processes):
    forked = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            forked += [process] * (process.parent() in processes)
    return [process for process in processes if process not in forked]


def _is_alive(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
