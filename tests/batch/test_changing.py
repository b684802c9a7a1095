"""Changing one's mind: `retry` and `update` with request options, `logs --tail`, `wait --mine`."""

from support import until, warm
from support.host import ADMIT, job
from support.sshd import Network, on_far_host
from support.submitting import becomes, jobs, status_of, submit, submit_held

SMALL = '[[gpu]]\nmodel = "NVIDIA L4"\nmemory = "23034M"\n'
LARGE = '[[gpu]]\nmodel = "NVIDIA A100-SXM4-80GB"\nmemory = "81920M"\n'


def test_failed_jobs_are_retried_in_their_order_with_what_is_typed(host):
    assert "no failed job" in host.admit("retry", "--failed").err
    (gone := host.folder / "gone").mkdir()
    script = "echo $ADMIT_GPU_COUNT $ADMIT_PROJECT; test -e mended"
    first = submit(host, "--project", "p", "--model", "H100", "sh", "-c", script)
    second = submit(host, "-n0", "--after", first, "true")
    homeless = submit(host, "false", cwd=gone)
    (part,) = host.admit("sweep", "--name=s", "--count=1", "--detach", "false").out.split()
    host.admit("wait", first, second, homeless, part, status=1)
    said = host.refuses("retry", first, "--min-mem", "999G")
    assert "it keeps --model H100 unless you add --unset model" in said
    assert "add -n 1" in host.refuses("retry", second, "--min-mem", "8G", status=2)

    gone.rmdir()
    (host.folder / "mended").touch()
    again = host.admit("retry", "--failed", "--min-mem=8G", env={"ADMIT_PROJECT": "q"}, status=125)
    assert f"{homeless} is not retried: there is no folder" in again.err
    assert "admit sweep --resume s --retry-failed" in again.err
    host.admit("wait", *again.out.split())
    one, two = jobs(host, *again.out.split())
    assert (one["retry_of"], two["retry_of"]) == (first, second)
    assert one["ended_at"] <= two["started_at"]
    assert host.admit("logs", one["id"]).out == "1 p\n"
    host.admit("retry", first, "-n2", "--unset", "project")
    assert host.admit("logs", "-f").out == "2\n"


def test_an_update_that_asks_for_more_or_ends_a_hold_passes_nobody(make_host):
    host = make_host(1)
    host.hold("gate")
    held = submit(host, "--begin", "+1h", *job(tag="held"))
    grown, kept = (submit(host, "--share", "70G", *job(tag=tag)) for tag in ("grown", "kept"))
    other = host.start("run", *job(tag="other")).says("is waiting")
    assert "only 1 device" in host.refuses("update", kept, "-n", "2")
    assert "give up at once" in host.refuses("update", kept, "--max-wait", "1ms", status=2)
    assert "waits from now" in host.admit("update", grown, "--unset", "share").err
    host.admit("update", held, "--begin", "now", "--priority", "normal", "--name", "late")
    host.admit("update", kept, "--share", "60G", "--time-limit", "1h")
    free = submit(host, "sh", "-c", "echo $ADMIT_GPU_COUNT $ADMIT_PROJECT")
    host.admit("update", free, "-n0", "--project", "p")
    assert host.admit("logs", "-f", free).out == "0 p\n"
    host.finish("gate")
    assert (host.admit("wait", "late", grown, kept).err, other.ends()) == ("", 0)
    assert [run.tag for run in host.ledger.runs()] == ["gate", "kept", "other", "held", "grown"]


def test_a_job_is_updated_while_its_renamed_hosts_old_runner_lives(host):
    job_id = submit(host, "--begin", "+1h", "true")
    until(lambda: any(name.endswith(".bell") for name in host.files()))
    host.admit("update", job_id, "--begin", "now", env={"ADMIT_HOST": "another-name"})
    host.admit("wait", job_id)


def test_a_changed_job_goes_only_where_it_can_now_run(make_host, redis, scratch):
    small, large, login = make_host(SMALL, redis), make_host(LARGE, redis), make_host(0, redis)
    Network(scratch / "network", [small, large], [login])
    for host in small, large, login:
        host.env |= warm.remote_admit()
    script = r'seq 50000; printf "\r1%%\r2%%\n$HOME\n"; exit 3'
    small.admit("wait", crashed := submit(small, "sh", "-c", script), status=3)
    assert "--on offers it" in small.refuses("retry", crashed, "--min-mem", "80G")
    again = small.admit("retry", crashed, "--min-mem", "80G", "--on", "any").out.strip()
    small.admit("wait", again, status=3)
    assert small.admit("logs", "--tail", "3").out == f"50000\n2%\n{large.folder}\n"

    small.hold("gate")
    large.hold("gate")
    sent = submit(small, "--on", "any", *on_far_host(job(tag="sent")))
    assert "is unchanged" in login.refuses("update", sent, "--min-mem", "999G")
    said = login.admit("update", sent, "--min-mem", "80G", "--name", "big").err
    assert "no longer queued on node0: no device has 80G" in said
    assert status_of(login, "big")["hosts"] == ["node1"]
    small.finish("gate")
    small.admit("run", "true")
    large.finish("gate")
    assert becomes(login, sent, "done")["host"] == "node1"
    assert not small.ledger.runs("sent")
    assert "--min-mem 80G" in small.admit("retry", sent, "--time-limit", "1h").err

    script = f"seq 9; until test -e {scratch}/go; do sleep 0.05; done; echo end"
    part = login.admit(
        "sweep", "--name=s", "--count=1", "--on=node1", "--detach", "sh", "-c", script
    )
    until(lambda: login.admit("logs", "--sweep=s", "--tail=1").out == "9\n")
    follower = login.start("logs", "--sweep", "s", "-f", "--tail", "2")
    until(lambda: follower.out)
    (scratch / "go").touch()
    assert (follower.ends(), follower.out) == (0, "8\n9\nend\n")
    assert "repeat the `admit sweep`" in login.refuses("retry", part.out.strip())


def test_wait_mine_waits_for_what_follows_too_and_not_for_itself(host):
    assert "no unfinished job" in host.admit("wait", "--mine").err
    assert "you have no job" in host.refuses("logs")
    host.admit("wait", submit(host, "false"), status=1)
    submit_held(host, "first")
    inside = submit(host, "-n0", ADMIT, "wait", "--mine")
    submit(host, "-n0", "--after", inside, ADMIT, "submit", "sh", "-c", "exit 7")
    assert "not over after" in host.refuses("wait", "--mine", "--max-wait", "0", status=75)
    waiting = host.start("wait", "--mine")
    until(lambda: status_of(host, inside)["state"] == "running")
    host.admit("wait", "--mine", "--max-wait", "0.5s", status=75)
    host.finish("first")
    assert waiting.ends() == 7
    assert [status["state"] for status in jobs(host)] == ["failed", *["done"] * 3, "failed"]


def test_wait_mine_counts_a_job_that_failed_just_before_it(host):
    held = submit(host, "-n0", "--begin=+1h", "true")
    host.admit("wait", submit(host, "-n0", "sh", "-c", "exit 7"), status=7)
    host.admit("update", held, "--begin=+3s")
    host.admit("wait", "--mine", status=7)


def test_the_library_finds_changes_and_retries_a_job(host):
    job_id = submit(host, "--name=t", "--begin=+1h", "sh", "-c", "echo a; echo $ADMIT_GPU_COUNT")
    code = f"""
import admit, datetime
job = admit.Job.find("t")
print(job.id == admit.Job.find({job_id[:5]!r}).id == {job_id!r}, job.tail())
job.update(n=2, begin="now", time_limit=datetime.timedelta(hours=1))
print(job.wait(), job.tail())
again = job.retry(n=None)
print(again.wait(), again.tail(1))
try:
    admit.Job.find("nobody")
except admit.AdmitError as error:
    print(error.cause)
"""
    said = ["True []", "0 ['a', '2']", "0 ['1']", "you have no job 'nobody'"]
    assert host.python(code).out.splitlines() == said
