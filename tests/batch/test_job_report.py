"""`admit jobs ID`: what a job asked for, got and used, why it ended, and what to change."""

from admit.util.units import GIB
from support import until
from support.submitting import becomes, status_of, submit, submit_held

SMALL = '[[gpu]]\ncount = 2\nmodel = "NVIDIA A10"\nmemory = "23028M"\n'
TORCH = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
RUNS_OUT = rf"printf '1%%\r9%%\r\033[31mhot\033c\n'; echo {TORCH} >&2; exit 1"


def test_a_job_that_ran_out_of_memory_is_told_so_and_not_retried_in_vain(make_host, redis):
    host = make_host(f"{SMALL}[[gpu]]", redis)
    job_id = submit(host, "--devices", "0,1", "--retries", 3, "sh", "-c", RUNS_OUT)
    assert "ran out of GPU memory" in host.admit("wait", job_id, status=1).err
    assert "ran out of GPU memory" in host.admit("jobs").out
    found, shown = status_of(host, job_id), host.admit("jobs", job_id).out
    assert (found["attempt"], found["log_end"]) == (1, ["hot\\x1bc", TORCH])
    assert "asked for  1 GPU, with --devices 0,1\n" in shown
    assert "(simulated NVIDIA A10, 22.5G)\n" in shown
    assert "ended by   exit status 1\n" in shown
    assert f"`admit retry {job_id} --min-mem 80G --unset devices`" in shown
    assert "\x1b" not in shown


def test_its_retry_waits_for_the_larger_card(make_host):
    host = make_host(f"{SMALL}[[gpu]]")
    host.hold("large", "--devices", 2)
    script = f"[ $ADMIT_ATTEMPT = 2 ] && exit 3; {RUNS_OUT}"
    job_id = submit(host, "--retries", 1, "sh", "-c", script)
    until(lambda: "waits for a larger card" in (status_of(host, job_id)["reason"] or ""))
    host.finish("large")
    found = becomes(host, job_id, "failed")
    assert [device["label"] for device in found["devices"]] == ["2"]
    assert (found["reason"], found["advice"]) == (None, []), "that was the first attempt's error"


def test_a_result_is_shown_and_junk_is_named(host):
    good, bad = (
        submit(host, "-n", 0, "sh", "-c", f"echo '{text}' >$ADMIT_RESULT")
        for text in ('{"loss": 0.5}', "loss")
    )
    assert becomes(host, good, "done")["result"] == {"loss": 0.5}
    assert 'result     {"loss": 0.5}\n' in host.admit("jobs", good).out
    assert "has no JSON object" in becomes(host, bad, "done")["result_error"]


def test_the_report_of_a_job_on_another_host(make_lab):
    lab = make_lab(1)
    (far,), login = lab.hosts, lab.login
    login.env["ADMIT_TTL"] = far.env["ADMIT_TTL"] = "6s"
    running = submit_held(login, "far", "--on", far.name, ledger=far.ledger, gib=3)
    assert until(lambda: status_of(login, running)["usage"]["gpu_memory_peak_bytes"]) == 3 * GIB
    far.finish("far")
    script = f"""echo '{{"step": 7}}' >$ADMIT_RESULT; {RUNS_OUT}"""
    found = becomes(login, submit(login, "--on", far.name, "sh", "-c", script), "failed")
    assert (found["log_end"][-1], found["result"]) == (TORCH, {"step": 7})
    assert found["devices"][0]["uuid"] == far.uuids[0]
    assert "no larger card" in found["advice"][0]
