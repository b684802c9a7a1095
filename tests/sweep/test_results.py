"""`admit results`, and how a trial is supervised."""

import csv
import io
import json
import signal
import sys

import pytest

from admit.errors import AdmitError
from admit.sweep.results import read_result
from support import until

from .trials import shell

RESULTS = {
    "1e-3": '{"loss": 0.25, "eval": {"acc": -1}, "state": "=1+1", "note": "\\u001b[2J"}',
    "0.01": '{"loss": NaN}',
    "0.1": '{"loss": 10}',
    "-1": "oops",
}


def test_each_trial_has_a_row_with_its_values_and_its_result(make_host, any_redis):
    host = make_host(2, any_redis)
    for lr, text in RESULTS.items():
        (host.folder / f"{lr}.txt").write_text(text)
    (host.folder / "runs.csv").write_text("\n".join(["lr", *RESULTS, "9"]))
    script = 'cp "./$1.txt" "$ADMIT_RESULT"'
    command = "sh", "-c", script, "sh", "{lr}"
    host.admit("sweep", "--name", "s", "--table", "runs.csv", "--", *command, status=1)

    shown = host.admit("results", "s", "--json", "--sort", "-LOSS")
    trials = json.loads(shown.out, parse_constant=pytest.fail)["trials"]
    assert [t["values"]["lr"] for t in trials] == ["0.1", "1e-3", "0.01", "-1", "9"]
    assert [t["result"] for t in trials[2:]] == [{"loss": "NaN"}, None, None]
    assert [t["state"] for t in trials] == ["done"] * 4 + ["failed"]
    assert "has no JSON object" in shown.err
    with open(trials[0]["log"]) as log:
        assert log.read() == f"$ sh -c '{script}' sh 0.1\n"

    rows = list(
        csv.DictReader(io.StringIO(host.admit("results", "s", "--csv", "--sort", "lr").out))
    )
    assert [row["lr"] for row in rows] == ["-1", "1e-3", "0.01", "0.1", "9"]
    expected = {"eval.acc": "-1", "result.state": "'=1+1", "state": "done", "host": "node0"}
    assert rows[1].items() >= expected.items()

    if any_redis:
        any_redis.client.flushall()  # the journal still has it all
    table = host.admit("results", "s").out.splitlines()
    assert table[0].startswith("sweep 's' (finished): 4 of 5 done, 1 failed; logs are in /")
    assert table[2].split()[:8] == ["0", "1e-3", "0.25", "-1", "=1+1", "\\x1b[2J", "done", "node0"]
    (listed,) = json.loads(host.admit("results", "--json").out)["sweeps"]
    assert (listed["name"], listed["folder"]) == ("s", str(host.folder))
    assert listed["command"].startswith("--table runs.csv -- sh -c")


def test_values_are_never_taken_from_a_definition_that_was_replaced(make_host, redis):
    one, two = make_host(1, redis), make_host(1, redis)
    one.admit("sweep", "--name", "s", "--grid", "x=old", "--", "true", "{x}")
    two.admit("sweep", "--name", "s", "--restart", "--grid", "x=new", "--", "true", "{x}")
    shown = one.admit("results", "s", "--json")
    assert json.loads(shown.out)["trials"][0]["values"] is None
    assert "are on node1, which is not among your hosts" in shown.err
    assert "did you mean state?" in two.refuses("results", "s", "--sort", "stat", status=2)
    assert "you have no sweep 'ss'; did you mean s?" in two.refuses("results", "ss")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", None),
        ('\ufeff{"a": 1, "b": 1}\r\n\r\n{"a": 1e999}\n', {"a": "Infinity", "b": 1}),
        *((bad, AdmitError) for bad in ("0.5", "{'a': 1}", '{"a":' * 5000, " " * (2 << 20))),
    ],
    ids=range(6),
)
def test_a_result_is_one_object_or_several(tmp_path, text, expected):
    (tmp_path / "result").write_text(text)
    if expected is AdmitError:
        with pytest.raises(AdmitError):
            read_result(tmp_path / "result")
    else:
        assert read_result(tmp_path / "result") == expected


def test_user_signals_reach_the_program_beneath_a_shell_and_its_prints_the_log(host):
    (host.folder / "train.py").write_text(
        "import signal, subprocess, sys\n"
        "worker = subprocess.Popen(['sleep', '100'])\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, wanted := {signal.SIGUSR1, signal.SIGUSR2})\n"
        "print('up')\n"
        "for _ in wanted: print(signal.sigwait(wanted).name, worker.poll())\n"
        "worker.kill()\n"
    )
    arguments = shell(1, f"{sys.executable} train.py && echo after")
    runner = host.start(*arguments, env={"PYTHONUNBUFFERED": None})
    (log,) = until(lambda: list(host.folder.glob("state/**/*.log")))
    for last, number in (("up", signal.SIGUSR1), ("SIGUSR1 None", signal.SIGUSR2)):
        until(lambda last=last: log.read_text().endswith(f"{last}\n"))
        runner.send_signal(number)
    assert runner.ends() == 0
    assert log.read_text().endswith("SIGUSR2 None\nafter\n")
