"""What keeps a running job small: what it shares with the others. `bench/memory.py` weighs it."""

from admit.util.units import GIB
from support import until
from support.host import job
from support.submitting import (
    forkers,
    kill,
    kill_runners,
    runners,
    status_of,
    submit,
    submit_held,
    supervisors,
)

# The job takes more memory once the file named by its argument is there.
GROWS = """
import os, sys, time
from admit.gpu.simulator.job import start_cuda
contexts = start_cuda(1 << 30, 0.5)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
contexts += start_cuda(3 << 30, 0.5)
time.sleep(600)
"""


def peak_of(host, job_id):
    return (status_of(host, job_id)["usage"] or {}).get("gpu_memory_peak_bytes")


def test_jobs_share_two_forkers_which_leave_when_none_runs(make_host):
    host = make_host(3)
    submit(host, "--begin", "1h", "--", "true")
    ids = [submit(host, "--", *job(gib=2, until="done")) for _ in range(3)]
    until(lambda: [peak_of(host, job_id) for job_id in ids] == [2 * GIB] * 3)
    assert [process.parent() for process in supervisors(host)] == forkers(host) * 3
    until(lambda: len(host.resident_helpers()) == 1 and not host.helpers())
    (host.folder / "done").touch()
    until(lambda: host.processes() == runners(host))


def test_a_job_is_measured_after_its_runner_and_then_its_helpers_forker_are_killed(make_host):
    host = make_host(1)
    (host.folder / "grows.py").write_text(GROWS)
    submit(host, "--", "python", "grows.py", "grow")

    def peak():
        return (
            any(held := host.scan().held) and held[0].usage and held[0].usage.gpu_memory_peak_bytes
        )

    until(lambda: any(process.children() for process in supervisors(host)))  # the job has begun
    kill_runners(host)
    until(lambda: not forkers(host))
    assert until(peak) == GIB
    (shared,) = until(lambda: len(found := host.resident_helpers()) == 1 and found)
    assert shared.parent() not in supervisors(host)
    shared.kill()
    (host.folder / "grow").touch()
    until(lambda: peak() > GIB)


def test_the_next_job_starts_though_the_forker_has_been_killed(make_host):
    host = make_host(2)
    first = submit_held(host, "first")
    host.running("first")
    kill(forkers(host))
    second = submit_held(host, "second")
    host.running("second")
    host.finish("first", "second")
    host.admit("wait", first, second)
    host.assert_clean()


def test_a_forker_from_before_the_runner_knew_its_cards_is_replaced(make_host):
    """A supervisor asks Redis for its host's bookings by those cards."""
    host = make_host(1)
    submit_held(host, "no-gpu", "-n", 0)
    host.running("no-gpu")
    (earlier,) = forkers(host)
    submit_held(host, "gpu")
    host.running("gpu")
    until(lambda: len(found := forkers(host)) == 1 and found != [earlier])
    assert len(supervisors(host)) == 2
