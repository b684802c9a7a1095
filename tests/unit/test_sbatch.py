"""Reading sbatch scripts: what each directive, step and variable comes to."""

import os
import random
import signal
from dataclasses import replace
from datetime import datetime

import click
import pytest

from admit.batch.records.log_names import as_pattern, expanded, number_of, symbols_of
from admit.batch.runner.caps import Caps
from admit.batch.runner.verdicts import Facts, Hold, Leave, Queue, decide
from admit.batch.slurm import hints
from admit.batch.slurm.arrays import parse_array
from admit.batch.slurm.dependency import parse_dependency
from admit.batch.slurm.directed import as_now_written, directed, with_exports
from admit.batch.slurm.header import read_header
from admit.batch.slurm.script import script_of
from admit.batch.slurm.times import parse_moment, parse_signal, parse_time
from admit.batch.slurm.variables import names_in, slurm_variables
from admit.cli.main import COMMANDS, cli
from admit.errors import BadRequest
from admit.model.job import Attempt, Element, JobRecord, Listing, Offer, Sbatch
from admit.model.request import Request
from admit.settings import Settings
from admit.snapshot.invocation import Kind, invocation_of
from admit.util.shell import usual_shell

JOB = JobRecord("123456789abc", "me", 100.0, ("true",), "/", 0o22, Request(name="a"), "here")
SETTINGS = Settings(host="here", hosts=("me@node01.lab", "node02"))
G = 1 << 30


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MODULEPATH", raising=False)

    def read(lines="", body="true", words=("job.sh",), given=(), text=None, settings=SETTINGS):
        header = "".join(f"#SBATCH {line}\n" for line in lines.split("; ") if line)
        (tmp_path / "job.sh").write_bytes((text or f"#!/bin/bash\n{header}{body}\n").encode())
        job = replace(JOB, command=words, folder=str(tmp_path))
        return directed(settings, job, script_of(words, None), given, is_array=False)

    return read


@pytest.mark.parametrize(
    ("lines", "asked"),
    [
        ("--gres=gpu", {}),
        ("--gres=gpu:2", {"fewest": 2, "most": 2}),
        ("--gres gpu:A100:2", {"fewest": 2, "most": 2, "model": "a100"}),
        ("--gres=gpu:nvidia_h100_80gb_hbm3", {"model": "h100_80gb_hbm3"}),
        ("--gres=gpu:3090:1", {"model": "3090"}),
        ("--gres=gpu:a100_3g.20gb:1", {"mig": "3g.20gb"}),
        ("--gres=gpu:1,VRAM:24G", {"min_mem": 24 * G}),
        ("--gpus=1; --gres=gpumem:20g", {"min_mem": 20 * G}),
        ("--gpus=v100:4", {"fewest": 4, "most": 4, "model": "v100"}),
        ("-G2", {"fewest": 2, "most": 2}),
        ("--nodes=1; --gpus-per-node=8", {"fewest": 8, "most": 8}),
        ("-n 2 --gpus-per-task=2", {"fewest": 4, "most": 4}),
        ("--tres-per-task=gres/gpu=2", {"fewest": 2, "most": 2}),
        ("--gres=gpu:4; --gres=gpu:2 # the last wins", {"fewest": 2, "most": 2}),
        ("--exclusive", {"fewest": None, "most": None}),
        ("-C 'a100|h100'", {"model": "a100,h100"}),
        ("--constraint=ib&gpu80", {"min_mem": 80 * G}),
        ("--constraint=a100_80gb", {"model": "a100_80gb"}),
        ("--constraint=rack1|a100", {}),
        ("-t 90", {"time_limit": 5400}),
        ("--time=UNLIMITED", {}),
        ('--job-name="two words"', {"name": "two words"}),
        ("--job=short -A lab", {"name": "short", "project": "lab"}),
        ("--nice", {"priority": "low"}),
        ("--nice=0", {}),
    ],
)
def test_what_is_asked_for(read, lines, asked):
    job = read(lines).job
    assert (job.request, job.needs_gpu) == (Request(**{"name": "job.sh"} | asked), True)


def test_flags_win_and_no_gpu_is_none(read):
    lines = "--gres=gpu:a100:2 -t 5 -J b --begin=tomorrow -w node02"
    found = read(lines, given=("n", "model", "name", "begin", "on"))
    assert found.job.request == Request(name="a", time_limit=300)
    assert (found.job.begin_at, found.on) == (None, [])
    assert not read("--gres=gpu:0").job.needs_gpu


def test_one_line_names_what_has_no_effect(read):
    lines = (
        "-p gpu -c 8 --mem=64G --mem-per-cpu=4G --mem-per-gpu=8G --qos=high; --mail-type=END,FAIL; "
        "--mail-user=me@example.org -M west -N 1 -n 1 --ntasks-per-node=1 --requeue; "
        "--gres=gpu:1,tmpfs:9G -C ib -w c7 -t 1 -J a -A b -o c -e d --export=ALL"
    )
    assert read(lines, "module load cuda\n#SBATCH --gpus=2").remark == (
        "job.sh: no effect here: --partition, --cpus-per-task, --mem, --mem-per-cpu, "
        "--mem-per-gpu, --qos, --mail-type, --mail-user, --clusters, --requeue, --nodelist, "
        "--gres=tmpfs, --constraint=ib, `module`, late #SBATCH lines"
    )
    assert read("--gres=gpu:1").remark is None
    assert "no GPU, and gets 1" in read("-t 1").remark


@pytest.mark.parametrize(
    ("lines", "body", "words"),
    [
        ("--partitoin=a", "", "line 2: '--partitoin' is not an option .*mean --partition"),
        ("--gpus-per=2", "", "mean --gpus-per-node or"),
        ("-Y", "", "take it out"),
        ("--time", "", "has no value"),
        ("--time = 5", "", "'5' is not an option"),
        ("-J 'open", "", "quote is not closed"),
        ("--time=2h", "", "--time: '2h' is not .*MINUTES"),
        ("--begin=soon", "", "--begin: 'soon' is not"),
        ("--signal=BOOM", "", "not a signal"),
        ("--gpus=a100", "", "has no count"),
        ("--gres=gpu:a:1,gpu:b:1", "", "one model"),
        ("--gres=gpu:1,VRAM:24", "", "needs a unit"),
        ("--nodes=2", "", "2 nodes"),
        ("hetjob", "", "several parts"),
        ("--hold", "", "nothing like #SBATCH --hold"),
        ("-o $HOME/a.out", "", "no variable is filled in"),
        ("-n 4", "srun python a.py", "srun would start 4 tasks"),
        ("--ntasks-per-node=2", "if true; then time srun -u a; fi", "2 tasks"),
        ("--gpus=4 --gpus-per-task=1", "srun a", "4 tasks"),
        ("-n 4", "srun -n $SLURM_NTASKS a", "4 tasks"),
        ("-t 1", "srun --ntasks=2 a", "2 tasks"),
        ("-t 1", "srun -N2 a", "2 nodes"),
        ("-t 1", "srun --container-image=b a", "not an option of srun"),
        ("-t 1", "/usr/bin/srun a", "write plain srun"),
        ("-t 1", "mpirun -np 2 a", "mpirun would start 2 tasks"),
        ("-n 2", "mpiexec -n $SLURM_NTASKS a", "2 tasks"),
        ("-t 1", "mpirun a", "-np 1"),
        ("-t 1", "export CUDA_VISIBLE_DEVICES=0", "a card that it does not hold"),
        ("", "set -e\n#SBATCH --gres=gpu:2", "come after a command"),
    ],
)
def test_what_is_refused(read, lines, body, words):
    with pytest.raises(BadRequest, match=words):
        read(lines, body)


@pytest.mark.parametrize(
    ("lines", "body"),
    [
        ("-n 4", "torchrun --nproc-per-node 4 a.py"),
        ("-n 4", "srun -n1 --exclusive a &\nsrun --ntasks 1 b -n 9 &\nwait"),
        ("-N 1-4", "srun -ul --cpu_bind=none -c $SLURM_CPUS_PER_TASK a"),
        ("-n 4", "# srun a\necho srun a\ncat <<END\nsrun a\nEND"),
        ("-n 1", "mpirun -np 1 a"),
    ],
)
def test_one_task_is_let_through(read, lines, body):
    assert read(lines, body).job.sbatch


def test_a_script_that_only_writes_directives_is_not_for_sbatch(read):
    for body in (
        "cat >a <<END\n#SBATCH --bad\nEND",
        'echo "\n#SBATCH --bad\n"',
        "##SBATCH --bad\n# SBATCH --bad\n#SBATCH: a remark",
    ):
        assert read(body=body) is None


def test_however_the_script_is_named_or_saved(read):
    def command(words, text="#!/bin/bash -l\n\n# a remark\n#SBATCH -G 2\n"):
        job = read(words=words, text=text).job
        assert (job.request.most, job.request.name) == (2, "job.sh")
        return job.command

    assert command(("job.sh", "a")) == ("/bin/bash", "-l", "job.sh", "a")
    assert command(("bash", "-e", "job.sh")) == ("bash", "-e", "job.sh")
    assert command(("env", "A=1", "./job.sh")) == ("env", "A=1", "/bin/bash", "-l", "./job.sh")
    os.chmod("job.sh", 0o755)
    assert command(("./job.sh",)) == ("./job.sh",)
    assert command(("./job.sh",), "#SBATCH -G 2") == (usual_shell(), "./job.sh")
    for text in ("\ufeff#!/bin/sh\n#SBATCH -G 2\n", "#!/bin/sh\r\n#SBATCH -G 2\r\n"):
        assert command(("./job.sh",), text) == ("/bin/sh", "./job.sh")
    assert read("-G 2", words=("cat", "job.sh")) is None


def test_chdir_moves_the_job_and_its_logs_but_not_its_script(read, tmp_path):
    job = read("-D 100%/a -o %j.out -e /b/%j.err").job
    assert (job.folder, job.sbatch.submitted_in) == (f"{tmp_path}/100%/a", str(tmp_path))
    assert job.command == ("/bin/bash", f"{tmp_path}/job.sh")
    assert (job.log, job.error_log) == (f"{tmp_path}/100%%/a/%j.out", "/b/%j.err")
    assert read("-o a -e a").job.error_log is None


def test_only_the_users_own_hosts_are_obeyed(read):
    assert read("-w node[01-09]").on == ["me@node01.lab", "node02"]
    assert read("-w gpu7,node02").on == ["node02"]
    assert read("-w gpu7 -x gpu8").on == []
    assert read("-x node01", settings=replace(SETTINGS, on=("any",))).on == ["node02"]
    with pytest.raises(BadRequest, match="no host"):
        read("-x here")


def test_a_retry_takes_what_the_script_has_changed_and_keeps_the_rest(read):
    job = read("-G 2 -t 5 -A lab", given=("project",)).job
    read("-G 4 -A lab")
    assert as_now_written(job).request == Request(4, 4, name="job.sh")


def test_times():
    typed = "90", "5:30", "1:02:03", "2-3", "2-3:04", "2-3:04:05", "120:00:00", "0", "infinite"
    seconds = [5400, 330, 3723, 183600, 183840, 183845, 432000, None, None]
    assert list(map(parse_time, typed)) == seconds
    assert parse_signal("B:SIGUSR1@90") == (signal.SIGUSR1, 90, True)
    assert parse_signal("15") == (signal.SIGTERM, 60, False)


def test_moments():
    year = datetime.now().year + 1
    now = datetime(year, 3, 10, 13, 0)
    for typed, meant in {
        "16:00": (3, 10, 16),
        "9:30": (3, 11, 9, 30),
        "4 PM": (3, 10, 16),
        "midnight": (3, 11),
        "teatime": (3, 10, 16),
        "tomorrow": (3, 11),
        f"{year}-04-01T12:34:00": (4, 1, 12, 34),
        f"04/01/{year % 100}": (4, 1),
    }.items():
        assert parse_moment(typed, now).at == datetime(year, *meant).timestamp(), typed
    delays = [parse_moment(t, now).delay for t in ("now", "now+60", "now+1hour", "now+2days")]
    assert delays == [0, 60, 3600, 172800]
    assert parse_moment("2020-01-01", now) is None


def test_arrays():
    assert [e.index for e in parse_array("7,0-4:2,2")] == [0, 2, 4, 7]
    assert parse_array("1-9:4%2")[1] == Element("", 5, 3, 1, 9, 4, 2)
    assert len(parse_array("1-10000")) == 10_000
    for typed in ("", "3-1", "1-5:0", "1-$N", "1-3%", "0-999999999", "0-10000"):
        with pytest.raises(BadRequest, match=r"0-9|10,000"):
            parse_array(typed)


def test_dependencies():
    assert parse_dependency("afterok:a:b\nc,d,afterany:e,singleton") == [
        *(("afterok", name) for name in "abcd"),
        *(("afterany", "e"), ("singleton", "")),
    ]
    assert parse_dependency("a") == [("afterany", "a")]
    for typed in ("afterok:", "afternotok:a", "after:a", "afterok:a?afterok:b", "afterok:$id", ""):
        with pytest.raises(BadRequest):
            parse_dependency(typed)
    text = f"#!/bin/sh\n#SBATCH -d afterok:{'a' * 12}\n{'b' * 12}\n#SBATCH -G 2\n"
    assert read_header(text).directives == {
        "dependency": f"afterok:{'a' * 12}:{'b' * 12}",
        "gpus": "2",
    }


def test_patterns():
    job = replace(JOB, sbatch=Sbatch("/"), element=Element("123456700", 12, 1, 12, 12))
    pattern = "%x-%j-%J-%A_%4a.%b-%u@%N-%n%t-%%j-%Y%"
    assert expanded(pattern, symbols_of(job, "h")) == (
        "a-123456789-123456789-123456700_0012.2-me@h-00-%j-%Y%"
    )
    assert expanded("%j", symbols_of(JOB, "h")) == JOB.id
    assert expanded(as_pattern("/50%j/%%"), symbols_of(JOB, "h")) == "/50%j/%%"
    for name, path in {"../%j $a": "/a/.._%j $a/b", "..": "/a/_/b"}.items():
        assert expanded("/a/%x/b", symbols_of(replace(JOB, request=Request(name=name)), "")) == path
    assert int(number_of("f" * 12)) < 2**31


def test_only_an_arrays_variables_are_set_unasked(read):
    job = read("-c 6 --mem=2G -G 2").job

    def variables(job, text):
        return slurm_variables(job, names_in(text), {"ADMIT_GPU_COUNT": "2"}, starts=1)

    assert variables(job, "# srun -n $SLURM_NTASKS\n$SLURM_RESTART_COUNT") == {}
    text = "${SLURM_JOB_ID} $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $SLURM_GPUS_ON_NODE"
    assert sorted(variables(job, text).values()) == ["123456789", "2", "2048", "6"]
    element = replace(job, element=Element("7", 3, 2, 1, 3, 2))
    assert variables(element, "") == {
        "SLURM_ARRAY_JOB_ID": "7",
        "SLURM_ARRAY_TASK_ID": "3",
        "SLURM_ARRAY_TASK_COUNT": "2",
        "SLURM_ARRAY_TASK_MIN": "1",
        "SLURM_ARRAY_TASK_MAX": "3",
        "SLURM_ARRAY_TASK_STEP": "2",
    }
    assert with_exports({"A": "1"}, {"export": "ALL,A=2,B=3"}) == {"A": "1", "B": "3"}
    assert with_exports({"A": "1"}, {"export": "A=2,B"}) == {"A": "2"}


def test_the_snapshot_sees_the_program_behind_srun():
    found = invocation_of(["srun", "-u", "python", "-m", "train"], lambda _: b"")
    assert (found.kind, found.program) == (Kind.PYTHON, 2)


def capped(index):
    return replace(JOB, id=f"{index:012}", element=Element("7", index, 20, 0, 19, cap=3))


def test_a_cap_keeps_just_so_many_going_whichever_ends_first():
    caps, chance, left = Caps(), random.Random(0), list(map(capped, range(20)))
    for job in chance.sample(left, 20):
        caps.add(job)
    while left:
        caps.give_turns()
        going = [job for job in left if caps.turn_of(job)]
        assert going == left[:3]
        left.remove(ended := chance.choice(going))
        caps.remove(ended.id)


def test_a_host_counts_an_element_for_as_long_as_another_runs_it():
    job = replace(capped(0), offers=(Offer("here", "", ""), Offer("there", "", "")))

    def verdict(state):
        attempt = Attempt(1, state, "there", started_at=1.0)
        return decide(Facts(job, "here", listing=Listing(job.summary(attempt), True)))

    assert (verdict("running"), verdict("done")) == (Hold(), Leave())
    assert decide(Facts(capped(0), "here", 900, turn_at=None)) == Hold()
    assert decide(Facts(capped(0), "here", 900, turn_at=800)).since == Queue(800).since


@pytest.mark.parametrize("name", COMMANDS)
def test_a_hint_names_only_flags_that_the_command_has(name):
    known = [flag for p in cli.get_command(click.Context(cli), name).params for flag in p.opts]
    for flags, _, _ in hints._FOR_FLAGS:
        for flag in set(flags.split()) - set(known):
            words = (hints.hint_for(flag, known) or "").replace(",", "").split()
            if not {"#SBATCH", "sh", "`admit"} & set(words):
                assert {word for word in words if word.startswith("-")} <= set(known), flag
