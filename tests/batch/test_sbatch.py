"""sbatch scripts, run as they are."""

import json
import re
import shlex
import sys

import pytest

from support import until
from support.host import job
from support.sshd import on_far_host
from support.submitting import becomes, jobs, kill_runners, status_of, submit

TRAINING = """#!/bin/bash -l
#SBATCH --job-name="a/b %j"
#SBATCH --partition=gpu --qos=normal --account=lab
#SBATCH --nodes=1 --ntasks=1 --cpus-per-task=6 --mem=32G
#SBATCH --gres=gpu:2,VRAM:12G
#SBATCH --time=1-00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%J.err
#SBATCH --mail-type=ALL
set -euo pipefail
cd "$SLURM_SUBMIT_DIR"
PATH=$CLUSTER:$PATH
echo "$SLURM_JOB_ID $1 $ADMIT_GPU_COUNT $ADMIT_PROJECT" $(env | grep -o '^SLURM[A-Z_]*' | sort)
srun -u $PYTHON train.py
srun bash <<END
echo from a here-document >&2
END
scontrol show job $SLURM_JOB_ID | awk -F= '/Command=/{print $2}'
srun --gres=gpu:1 printenv ADMIT_GPU_COUNT
N=2
srun -n $N echo twice || echo refused
"""


def write(host, name, text):
    (host.folder / name).write_bytes(text.encode())


def text_of(host, name):
    return (host.folder / name).read_text()


def test_a_training_script_runs_as_it_was_submitted(host):
    (cluster := host.folder / "cluster").mkdir()
    for name in ("srun", "scontrol"):
        (cluster / name).write_text("#!/bin/sh\necho the cluster was reached\n")
        (cluster / name).chmod(0o755)
    write(host, "train.sbatch", TRAINING)
    write(host, "train.py", "print('as submitted')")
    host.hold("gate")
    env = {"CLUSTER": cluster, "PYTHON": sys.executable, "SLURM_NTASKS": "8"}
    sent = host.admit("submit", "--json", "train.sbatch", "an argument", env=env)
    assert sent.err == (
        "admit: train.sbatch: no effect here: --partition, --qos, --cpus-per-task, --mem, "
        "--mail-type\n"
    )
    (queued,) = json.loads(sent.out)["jobs"]
    assert json.loads(sent.out)["id"] == queued["id"]
    assert queued.keys() == jobs(host)[0].keys()
    assert (queued["state"], queued["name"]) == ("queued", "a/b %j")
    write(host, "train.sbatch", "exit 9")
    write(host, "train.py", "print('edited')")
    host.finish("gate")
    host.admit("wait", number := queued["id"][:9])
    assert queued["log"] == f"{host.folder}/logs/a_b %j-{number}.out"
    assert text_of(host, queued["log"]).splitlines() == [
        f"{number} an argument 2 lab SLURM_JOB_ID SLURM_SUBMIT_DIR",
        "as submitted",
        f"{host.folder}/train.sbatch",
        "1",
        "refused",
    ]
    errors = text_of(host, f"logs/{number}.err")
    assert "from a here-document\n" in errors
    assert "srun would start 2 tasks" in errors
    assert host.admit("logs", "--stderr", number).out == errors
    assert "see `admit logs --stderr" in host.admit("logs", number).err


def test_every_way_to_name_a_script_from_windows(host):
    text = (
        "\ufeff#!/bin/bash\n#SBATCH -G 2\n#SBATCH -D sub\nset -e\nmodule load cuda\nsrun cat\n"
        ": singularity exec\ntest -d $SLURM_TMPDIR\n"
        'echo "$ADMIT_GPU_COUNT" \\\n "${PWD##*/}" $APPTAINERENV_CUDA_VISIBLE_DEVICES >>../ran\n'
    )
    write(host, "job.sh", text.replace("\n", "\r\n"))
    write(host, "job.py", "#!/usr/bin/env python\n#SBATCH -G 0\nopen('ran', 'a').write('py\\n')")
    (host.folder / "job.sh").chmod(0o755)
    (host.folder / "sub").mkdir()
    ids = [submit(host, *line.split()) for line in ("./job.sh", "bash job.sh", "--live job.sh")]
    for words in ([], ["bash"]):
        with (host.folder / "job.sh").open() as piped:
            ids.append(submit(host, *words, stdin=piped))
    ids.append(host.python("import admit; print(admit.submit(['job.sh']).id)").out.strip())
    host.admit("wait", *ids, submit(host, "--after", ",".join(ids), "job.py"))
    *shells, python = text_of(host, "ran").splitlines()
    assert [bool(re.fullmatch(r"2 sub [^ ]+,[^ ]+", line)) for line in shells] == [True] * 6
    assert python == "py"


def array_script(host, array, command=lambda words: words):
    words = command(job(tag="@@", until=f"{host.folder}/@@.done"))
    line = shlex.join(words).replace("@@", "${SLURM_ARRAY_TASK_ID}")
    write(host, "array.sh", f"#!/bin/sh\n#SBATCH --array={array} -G 1 -o %A_%a.out\nexec {line}\n")


def test_an_array_keeps_its_cap_running_and_others_wait_for_all_of_it(make_host):
    host = make_host(3)
    array_script(host, "1-9:2%2")
    ids = submit(host, "array.sh").split("\n")
    write(host, "next.sh", "#!/bin/sh\n#SBATCH -G 0\n")
    last = submit(host, f"--dependency=afterok:{ids[0]}", *ids[1:], "next.sh")
    host.running("1")
    for ending, following in ("3", "5"), ("5", "7"):
        host.running(ending)
        assert [status["state"] for status in jobs(host)].count("running") <= 2
        assert not host.ledger.runs(following)
        kill_runners(host)
        jobs(host)
        host.finish(ending)
        host.running(following)  # though the first goes on
    assert status_of(host, last)["reason"] == f"after {ids[0]}, {ids[3]}, {ids[4]}"
    host.finish("1", "7", "9")
    host.admit("wait", last)
    logs = sorted(path.name for path in host.folder.glob("*_?.out"))
    assert logs == [f"{int(ids[0][:9]) - 1}_{index}.out" for index in "13579"]
    assert len({status["code"]["id"] for status in jobs(host, *ids)}) == 1


def test_a_cap_holds_across_hosts(make_lab):
    lab = make_lab(2, gpus=2)
    login = lab.login
    array_script(login, "0-4%3", on_far_host)
    ids = submit(login, "--on", "any", "array.sh").split()

    def started():
        return sorted(run.tag for host in lab.hosts for run in host.ledger.runs())

    for count, ending in (3, "1"), (4, "3"), (5, "0"):
        becomes(login, ids[count - 1], "running")
        until(lambda: len(started()) >= count)  # noqa: B023
        assert started() == list("01234")[:count]
        login.finish(ending)
    login.finish("2", "4")
    login.admit("wait", *ids)
    for host in lab.hosts:
        host.assert_clean()


def test_a_retried_element_keeps_its_index_and_gets_a_log_of_its_own(host):
    text = 'echo "$SLURM_ARRAY_TASK_ID $SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0}"; test -e fixed'
    write(host, "job.slurm", text)
    words = "-n0", "--array", "4,6", "--retries", "1", "--log", "%j/%a", "job.slurm"
    _, failed = submit(host, *words).split()
    host.admit("wait", failed, status=1)
    assert text_of(host, f"{failed[:9]}/6").endswith(f"6 {failed[:9]} 1\n")
    (host.folder / "fixed").touch()
    host.admit("wait", again := host.admit("retry", failed).out.strip())
    index, number, restarts = host.admit("logs", again).out.split()
    assert (index, restarts) == ("6", "0")
    assert status_of(host, again)["log"] == f"{host.folder}/{number}/6"


def test_a_script_hears_of_its_time_limit_and_submits_the_next(host):
    header = "#!/bin/bash\n#SBATCH -G 0 -t 1:00 --signal={}USR1@58 -J chain\n"
    write(
        host, "shell.sh", header.format("B:") + "trap 'kill $!; sbatch --parsable step.sh' USR1\n"
    )
    with (host.folder / "shell.sh").open("a") as file:
        file.write(": $SLURM_JOB_ID\nsrun sleep 600 &\nwait || true\n")
    step = "srun sh -c 'trap \"kill \\$!\" USR1; sleep 600 & wait; env | grep -c ^SLURM; :'"
    write(host, "step.sh", header.format("") + "#SBATCH -d singleton\n" + step)
    host.admit("wait", first := submit(host, "shell.sh"))
    host.admit("wait", second := host.admit("logs", first).out.strip())
    assert host.admit("logs", second).out == "0\n"


def test_an_array_that_can_not_be_written_whole_leaves_no_job(host):
    code = """
import os, sys
from admit.cli.main import main
real, renamed = os.replace, []
def replace(old, new, **where):
    if "/open/" in str(new):
        if len(renamed) == 2:
            raise OSError(28, "No space left on device")
        renamed.append(new)
    real(old, new, **where)
os.replace, sys.argv[1:] = replace, ["submit", "--array=1-5", "true"]
main()
"""
    assert host.python(code, status=125).out == ""
    assert jobs(host) == []


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("submit --mem 64G true", 2, "the host's RAM"),
        ("run --time=60 true", 2, "--time-limit"),
        ("seff 12", 2, "`admit jobs ID`"),
        ("submit", 2, "no command"),
        ("submit --json --follow true", 2, "contradict"),
        ("submit --array=0-99999 true", 2, "at most 10,000"),
        ("submit --dependency=afterok:123456789 true", 125, "no job '123456789'"),
        ("submit job.sbatch", 125, "no device is a 'k80'.*--model"),
        ("submit --model= -n1 job.sbatch", 125, "give #SBATCH --error a file"),
    ],
)
def test_refusals(host, line, status, words):
    write(host, "job.sbatch", "#SBATCH --gres=gpu:k80:1 -p a" + " -e ." * ("-n1" in line))
    assert re.search(words, host.refuses(*line.split(), status=status))


def test_keywords_win_in_the_library_and_a_retry_takes_up_new_directives(host):
    text = "#!/bin/sh\n#SBATCH -a 3,4 -G {}\necho $ADMIT_GPU_COUNT $SLURM_JOB_ID\n"
    write(host, "job.sh", text.format(2))
    code = "import admit; print(*(job.id for job in admit.submit(['job.sh'], n=1)))"
    first, second = host.python(code).out.split()
    host.admit("wait", first, second)
    assert host.admit("logs", second).out == f"1 {second[:9]}\n"
    write(host, "job.sh", text.format(0))
    host.admit("wait", again := host.admit("retry", first).out.strip())
    assert host.admit("logs", again).out == f"0 {again[:9]}\n"
