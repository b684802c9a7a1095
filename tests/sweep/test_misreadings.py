"""Input that was meant for a shell or another tool."""

import subprocess

import pytest

from admit.errors import BadRequest
from admit.sweep.definition import SweepInput, define

from .trials import counts, status

BLOCK, SETUP = "no whole command", "does nothing for the other lines"
VALUES, BACKGROUND = "values and no command", "in the background"


@pytest.fixture
def file_of(tmp_path):
    def write(text):
        (tmp_path / "commands").write_text(text)
        return SweepInput(file=str(tmp_path / "commands"))

    return write


def grid_of(values):
    return SweepInput(("echo", "{x}"), (f"x={values}",))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *(
            (line, BACKGROUND)
            for line in (
                "nohup train > log 2>&1 &",
                "train &  # the big one",
                "(train) & test & wait",
                "for s in 3 0; do train $s & done; wait",
            )
        ),
        *(
            (line, BLOCK)
            for line in (
                "for s in 1 2; do",
                "done",
                'if [ -n "$AFRESH" ]; then',
                "case $1 in",
                "train() {",
                "train &&",
                "train |",
                "python -c 'import os",
                "python - <<EOF",
                "SEEDS=(",
            )
        ),
        *(
            (line, SETUP)
            for line in (
                "cd /data",
                "cd /data || exit 1",
                "mkdir -p out && cd out",
                "conda activate torch",
                "source .venv/bin/activate",
                'eval "$(conda shell.bash hook)"',
                "module load cuda",
                "export SEED=1 LR=2",
                "set -e",
                "LR=0.1",
                "OUT=$(date +%F)",
                "[ -e finished ] && exit",
                "run() { train $1; }",
                "wait",
            )
        ),
        *(
            (line, VALUES)
            for line in (
                "--seed 1",
                'rate=0.1 cuts="0.2 0.4"',
                "model.lr=0.1 +seed=1",
                "0.1,1",
                "0.1 1",
                "3",
                '"vit","adam"',
                "program: fit.py",
                "- lr: 0.1",
                "parameters:",
                "lr = 0.1",
                '{"lr": 0.1}',
                "[train]",
            )
        ),
    ],
)
def test_a_line_that_is_no_trial_is_refused_unless_it_is_literal(file_of, line, cause):
    source = file_of(f"train\n\n{line}\n")
    with pytest.raises(BadRequest, match=f"line 3 of .*{cause}.*--literal"):
        define(source)
    assert define(source, literal=True).words(1)[2] == line


def test_a_table_is_known_by_its_headings(file_of):
    with pytest.raises(BadRequest, match=r"line 1 of .*--table"):
        define(file_of("model;optimizer\nvit;adam\n"))


def test_ordinary_lines_run_as_they_are_written(file_of):
    lines = """
        CUDA_VISIBLE_DEVICES= train; CUDA_VISIBLE_DEVICES="" test
        docker run -e CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES image
        for s in 1 2; do train $s; done
        if [ ! -e out ]; then train; fi
        [ -e out ] || train
        [[ -e out ]] || train
        cd run && train --sizes 64,64 2>&1 | tee 'a &' && cd ..
        SEED=1 LR=2 train
        export A=1; train
        source env.sh && train
        . ./train.sh 0.1
        ./do.sh a & train; kill %1
        train & wait $!
        done_marker --now
        { train; test; } > log
        (cd run; train) &> log
        echo "$(echo "it's")" $((6 & 3)) # don't
        ~/bin/train lr=1
        $PYTHON train.py
        "/my data/train" 1
        runs/lr=0.1/go.sh
        7z x data.7z
        mkdir -p out
        exit 3 | train
    """
    expected = [line.strip() for line in lines.strip().splitlines()]
    definition = define(file_of(lines))
    assert [definition.words(trial)[2] for trial in range(definition.total)] == expected


@pytest.mark.parametrize(
    ("values", "fix"),
    [
        *(
            (one, "only commas")
            for one in ("0.1 0.01", "1\n2", "adam sgd", "1;2", "[1,2]", "{a,b}", "1 2,3", "*.yml")
        ),
        *(
            (one, "0..4")
            for one in ("{0..7}", "range(0,5)", "0:10:2", "$(seq 5)", "0,1-12", "1,2,...,9")
        ),
        *((one, "1000 or 0.01") for one in ("1,000", "500,100,000", "512,1,024", "0,01")),
    ],
)
def test_another_tools_list_is_refused_unless_it_is_literal(values, fix):
    with pytest.raises(BadRequest, match=f"--grid x has .*{fix}.*--literal"):
        define(grid_of(values))
    assert define(grid_of(values), literal=True).total


@pytest.mark.parametrize(
    ("values", "total"),
    [
        *((one, 1) for one in ("1e-3", "2026-01", "a photo of a cat", "/my data/set", r"64\,64")),
        *((two, 2) for two in ("64,128", "100,200", "0,1", "001,002", "1e-3,007", "[1,2],[3]")),
        *((two, 2) for two in ("small model,big model", "16:9,4:3", "1-4,5-8", "64 64,32 32")),
        ("0..7", 8),
    ],
)
def test_ordinary_values_are_taken(values, total):
    assert define(grid_of(values)).total == total


def test_a_shell_that_would_hide_a_failure_is_refused():
    with pytest.raises(BadRequest, match=BACKGROUND):
        define(SweepInput(("bash", "-c", "train & test & wait"), count=1))


def test_no_kind_of_sweep_may_choose_its_card_even_literally(file_of, tmp_path):
    command = "env", "CUDA_VISIBLE_DEVICES={gpu}", "train"
    assert define(SweepInput(command, count=2)).total == 2
    (tmp_path / "t.csv").write_text("line\n" + "train\n" * 200 + "CUDA_VISIBLE_DEVICES=1 train\n")
    for source, where in (
        (SweepInput(command, ("gpu=-1,0",)), "trial 1"),
        (SweepInput(("sh", "-c", "{line}"), table=str(tmp_path / "t.csv")), "trial 200"),
        (file_of("CUDA_VISIBLE_DEVICES={gpu} train\nCUDA_VISIBLE_DEVICES=0 train\n"), "line 2"),
    ):
        with pytest.raises(BadRequest, match=f"{where}.* changes CUDA_VISIBLE_DEVICES"):
            define(source, literal=True)


def test_a_slow_pipe_is_named_and_its_lines_then_run(host):
    runner = host.start("sweep", "--name", "s", "--file", "-", stdin=subprocess.PIPE)
    runner.says("still reading standard input")
    runner.communicate(b"false\ntrue\n")
    assert runner.ends() == 1
    assert status(host)["counts"] == counts(done=1, failed=1)


def test_a_name_belongs_to_its_folder_and_its_files_to_its_user(host):
    one, two, logs = (host.folder / name for name in ("one", "two", "logs"))
    one.mkdir(), two.mkdir(), logs.mkdir()
    trial = "--count", 1, "sh", "-c", 'echo {} > "$ADMIT_RESULT"; touch ran'
    sweep = "sweep", "--name", "s", "--log-dir", logs
    host.admit(*sweep, *trial, cwd=one, umask=0o022)
    made = [*logs.iterdir(), *host.folder.glob("state/sweeps/*")]
    assert [path.stat().st_mode & 0o077 for path in made] == [0, 0, 0]
    assert (one / "ran").stat().st_mode & 0o777 == 0o644

    assert f"belongs to another folder, {one}" in host.refuses(*sweep, *trial, cwd=two)
    assert "--restart" in host.admit(*sweep, "--literal", *trial, cwd=two).err
    host.admit(*sweep, "--restart", *trial, cwd=two)
    assert (two / "ran").exists()
