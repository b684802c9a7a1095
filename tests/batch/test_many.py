"""`admit submit --file` and `admit.submit_many`: many ordinary jobs, all of them or none."""

import errno
import json
import os
import re
import subprocess

import pytest

from admit import ConfigError
from admit.sweep.trials.line_checks import first_program_of, name_of_line
from admit.util.files import write_all_private
from support import until
from support.project import Project
from support.submitting import jobs, status_of, submit


def file_of(host, text, encoding="utf-8"):
    (path := host.folder / "lines.txt").write_bytes(text.encode(encoding))
    return path


def records_on(*hosts):
    return [path for host in hosts for path in host.folder.glob("state/jobs-*/spools/*/*/*")]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("python train.py --token hunter2", "train.py"),
        ("cd 'my runs' && SEED=1 python -m lab.fit | tee out", "lab.fit"),
        ("source env/bin/activate; mkdir -p out; ./go.sh 3", "go.sh"),
        ("KEY=hunter2 curl example.invalid", "curl"),
        ("KEY=hunter2", "sh"),
    ],
)
def test_a_line_is_named_after_what_it_runs(line, name):
    assert name_of_line(line) == name


@pytest.mark.parametrize(
    ("line", "program"),
    [
        ("pyhton train.py --lr 0.1 | tee out", "pyhton"),
        ("SEED=1 NOTE='a b' ./go.sh && ./next.sh", "./go.sh"),
        ("PATH=env/bin train", None),
        ("fast_train || slow_train", None),
        ("if fast_train; then echo fast; fi", None),
        ("train() { python x.py; }; train", None),
        ("(cd runs && ./go.sh)", None),
        ("$HOME/bin/train", None),
        ("~/bin/train", None),
        ("./train_{gpu}.sh", None),
        ("2>err train", None),
        ("SEED=1; train", None),
    ],
)
def test_only_a_program_that_a_line_is_sure_to_need_is_looked_for(line, program):
    assert first_program_of(line) == program


def test_files_take_their_names_only_once_all_are_written(tmp_path):
    def texts():
        yield from ((f"file{number}", b"text") for number in range(40))
        assert all(name.startswith(".") for name in os.listdir(tmp_path))
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(ConfigError, match="free some space"):
        write_all_private(tmp_path, texts())
    assert os.listdir(tmp_path) == []


def test_each_line_is_an_ordinary_job_and_they_start_in_order(make_host):
    host = make_host(1)
    project = Project(
        host.folder / "project", {"show.py": "import sys; print('old', *sys.argv[1:])"}
    )
    host.hold("gate")
    lines = ["# seeds", "", *["python show.py {trial} \\", "  {gpu} '{{gpu}}' >>../out"] * 20]
    lines += ["CUDA_VISIBLE_DEVICES='{gpu}' sh -c 'test {port} = $ADMIT_PORT && exit 3'"]
    path = file_of(host, "\r\n".join(lines), "utf-16")
    ids = submit(host, "--file", path, "--time-limit", "1h", cwd=project.folder).split()
    project.write({"show.py": "print('new')"})
    listed = jobs(host)
    assert [job["id"] for job in listed] == ids
    assert [job["name"] for job in listed] == ["show.py"] * 20 + ["sh"]
    assert len({job["code"]["id"] for job in listed}) == 1
    host.admit("cancel", ids[1])
    host.finish("gate")
    host.admit("wait", ids[-1], status=3)
    expected = [f"old {number} 0 {{gpu}}" for number in range(20) if number != 1]
    assert (host.folder / "out").read_text().splitlines() == expected
    host.admit("wait", host.admit("retry", ids[-1]).out.strip(), status=3)
    host.assert_clean()


def test_lines_may_be_piped_in_and_given_as_json(make_host):
    host = make_host(1)
    first = submit(host, "-n0", "--begin", "+1h", "true")
    with file_of(host, "echo one\n").open() as lines:
        options = "--file", "-", "--json", "--name", "mine", "--after", first, "--log", "%j.out"
        answer = json.loads(submit(host, *options, stdin=lines))
    assert answer["id"] is None
    (job,) = answer["jobs"]
    assert (job["name"], job["log"]) == ("mine", f"{host.folder}/{job['id']}.out")
    assert first in status_of(host, job["id"])["reason"]
    assert re.search(r"mine +echo one ", host.admit("jobs").out)


@pytest.mark.parametrize(
    ("text", "more", "complaint"),
    [
        ("true\ncd runs\ntrue", (), "line 2 of"),
        ("true\nCUDA_VISIBLE_DEVICES=1 python x.py", ("--literal",), "line 2 of"),
        ("# nothing\n", (), "has no commands"),
        ("true\n" * 10_001, (), "over 10,000 commands"),
        (f"echo {'x' * 99_000}\n" * 102, (), "characters in all"),
        ("true\npython", (), "has no script"),
        ("true", ("echo",), "--file holds the commands"),
        ("true", ("--array", "0-3"), "contradict"),
        ("true", ("--file", "more"), "--file: it takes one file, not 2"),
        ("#!/bin/sh\n#SBATCH -G 2\n./prepare\n./train", (), "without --file"),
    ],
    ids=range(10),
)
def test_one_bad_line_queues_nothing(make_host, text, more, complaint):
    host = make_host(1)
    assert complaint in host.refuses("submit", "--file", file_of(host, text), *more, status=2)
    assert records_on(host) == []


def test_a_mistyped_program_is_refused_but_not_a_function_or_one_yet_to_be_built(
    make_host,
):
    host = make_host(1)
    for typo in "pyhton train.py", "SEED=1 ./trian.sh":
        refusal = host.refuses("submit", "--file", file_of(host, f"true\n{typo}"), status=127)
        assert "command not found" in refusal
    assert records_on(host) == []
    (host.folder / "functions").write_text("greet() { echo hello; }")
    path = file_of(host, "greet\nfor n in 1; do :; done\nexec true")
    host.admit("wait", *submit(host, "-n0", "--file", path, env={"BASH_ENV": "functions"}).split())
    host.hold("gate")
    build = submit(host, "ln", "-s", "/bin/sh", "built")
    later = submit(host, "--after", build, "--file", file_of(host, "./built -c true"))
    host.finish("gate")
    host.admit("wait", later)


def test_a_name_and_a_log_may_have_the_number_of_their_line(make_host):
    host, numbered = make_host(1), ("--name", "seed{trial}", "--log", "{trial}.out")
    ids = submit(host, "--file", file_of(host, "echo a\necho b"), *numbered).split()
    host.admit("wait", *ids)
    assert [job["name"] for job in jobs(host)] == ["seed0", "seed1"]
    assert (host.folder / "1.out").read_text().splitlines()[-1] == "b"


def test_the_library_takes_lists_or_lines_or_a_file(make_host):
    host = make_host(1)
    (host.folder / "job.sbatch").write_text("#!/bin/sh\n#SBATCH --gpus=1\ntrue\n")
    file_of(host, "expr 1 +\n")
    host.python(
        """
import admit, pytest
def statuses(commands): return [job.wait() for job in admit.submit_many(commands, n=0)]
for bad in ([["true"], ["no-such-program"]], [["true"], "true"], ["true", ["true"]],
            [["true"], ["./job.sbatch"]], ["python", "train.py"], "missing.txt", ["\\0"]):
    with pytest.raises(admit.AdmitError):
        admit.submit_many(bad)
assert statuses([]) == []
assert statuses(["sh", "-c", f"exit {n}"] for n in range(3)) == [0, 1, 2]
assert statuses(["false\\n", "# no job", "test {trial} = 1"]) == [1, 0]
assert statuses("lines.txt") == [2]
"""
    )
    assert len(jobs(host)) == 6


def test_they_travel_on_one_connection_to_each_host_and_each_runs_once(make_lab):
    lab = make_lab(3)
    login, logins = lab.login, lab.login.folder / "logins"
    (login.folder / "ssh").write_text(f'echo >>{logins}; exec {login.env["ADMIT_SSH"]} "$@"')
    lab.network.stop(lab.hosts[2])
    path = file_of(login, "echo {trial} $ADMIT_HOST | tee -a out\n" * 12)
    sent = login.admit("submit", "--on", "any", "--file", path, env={"ADMIT_SSH": "sh ./ssh"})
    assert "not queued on node2" in sent.err
    assert logins.read_text() == "\n" * 3
    login.admit("wait", *(ids := sent.out.split()))
    ran = dict(map(str.split, (login.folder / "out").read_text().splitlines()))
    assert len((login.folder / "out").read_text().splitlines()) == 12
    assert [(job["id"], job["host"]) for job in jobs(login)] == [
        (job_id, ran[str(number)]) for number, job_id in enumerate(ids)
    ]
    assert login.admit("logs", ids[7]).out == f"7 {ran['7']}\n"
    until(lambda: not any(host.scan().waiters for host in lab.hosts))


def test_a_submission_whose_ids_nobody_reads_leaves_no_job(make_host):
    host = make_host(1)
    path = file_of(host, "touch ran\n" * 30)
    with open("/dev/full", "w") as full:
        assert host.start("submit", "--file", path, stdout=full, stderr=subprocess.DEVNULL).ends()
    assert jobs(host) == []
