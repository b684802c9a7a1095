"""Input that was meant for a shell or another tool."""

import subprocess

import pytest

from admit.errors import BadRequest
from admit.sweep.definition import Source, define
from admit.sweep.trials.background import failing_with_its_background

from .trials import counts, status


def warnings_for(source):
    said = []
    define(source, said.append)
    return said


@pytest.fixture
def file_of(tmp_path):
    def write(text):
        (tmp_path / "commands").write_text(text)
        return Source(file=str(tmp_path / "commands"))

    return write


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("CUDA_VISIBLE_DEVICES=0 train", "sets CUDA_VISIBLE_DEVICES"),
        ('export CUDA_VISIBLE_DEVICES="$n"; train', "sets CUDA_VISIBLE_DEVICES"),
        ("nohup train > log 2>&1 &", "ends in &"),
        ("train &  # the big one", "ends in &"),
        ("for s in 1 2; do", "part of a loop"),
        ("done", "part of a loop"),
        ("if test -e x; then", "part of a loop"),
        ("cd /data", "does nothing for the other lines"),
        ("conda activate torch", "does nothing for the other lines"),
        ("export SEED=1", "does nothing for the other lines"),
        ("LR=0.1", "does nothing for the other lines"),
        ("wait", "does nothing for the other lines"),
        ("--seed 1", "arguments and no command"),
        ("0.1,1", "row of a table"),
    ],
)
def test_a_line_from_a_script_runs_with_one_warning(file_of, line, warning):
    (said,) = warnings_for(file_of(f"train\n\n{line}\n{line}\n"))
    assert said.startswith("warning: line 3 of ")
    assert "(like 1 other)" in said
    assert warning in said


def test_ordinary_lines_get_no_warning(file_of):
    lines = """
        CUDA_VISIBLE_DEVICES={gpu} train
        CUDA_VISIBLE_DEVICES= train; CUDA_VISIBLE_DEVICES="" test
        docker run -e CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES image
        for s in 1 2; do train $s; done
        cd run && train --sizes 64,64 2>&1 | tee 'a &'
        SEED=1 LR=2 train
        export A=1; train
        ./do.sh a & train; kill %1
        done_marker --now
        { train; test; } > log
    """
    assert warnings_for(file_of(lines)) == []


@pytest.mark.parametrize(
    "text",
    ["--seed 1\n-s 2\n", "lr=1 seed=1\nlr=2 seed=1\n", "lr,seed\n0.1,1\n", "lr;seed\n0.1;1\n"],
)
def test_a_file_with_no_command_in_it_is_refused(file_of, text):
    with pytest.raises(BadRequest, match=r"each line of .*--table"):
        define(file_of(text))


@pytest.mark.parametrize(
    ("values", "fix"),
    [
        *(
            (one, "only commas")
            for one in ("0.1 0.01", "1\n2", "adam sgd", "1;2", "[1,2]", "{a,b}")
        ),
        *((one, "x=0..4") for one in ("{0..7}", "range(0,5)", "0:10:2", "$(seq 5)")),
        ("0,1-12", "x=1..12"),
    ],
)
def test_another_tools_list_is_one_value_with_a_warning(values, fix):
    (said,) = warnings_for(Source(("echo", "{x}"), (f"x={values}",)))
    assert "is one value" in said
    assert fix in said


@pytest.mark.parametrize(
    "values", ["1e-3", "2026-01", "small model,big model", "[1,2],[3]", "0..7"]
)
def test_ordinary_values_get_no_warning(values):
    assert warnings_for(Source(("echo", "{x}"), (f"x={values}",))) == []


def test_a_command_that_picks_its_own_card_is_warned():
    command = "env", "CUDA_VISIBLE_DEVICES={gpu}", "train"
    assert warnings_for(Source(command, count=2)) == []
    assert "can collide" in warnings_for(Source(command, ("gpu=0,1",)))[0]


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("line", "exit_status", "printed"),
    [
        ("echo 'a &' 2>&1 &", 0, "a &\n"),
        ("(exit 3) & # note", 3, ""),
        ("(exit 3) & sleep 0.05; true &", 3, ""),
        ("true && (exit 3) & echo $((6 & 3)) & wait", 3, "2\n"),
        ("for s in 3 0; do (exit $s) & done; wait", 3, ""),
        ("sleep 9 & kill $!; wait", 0, ""),
        ("false & echo done", 0, "done\n"),
    ],
)
def test_a_failure_in_the_background_is_a_failure(shell, line, exit_status, printed):
    words = [shell, "-c", failing_with_its_background(line)]
    ran = subprocess.run(words, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (exit_status, printed), ran.stderr


def test_a_slow_pipe_is_named_and_its_lines_then_run(host):
    runner = host.start("sweep", "--name", "s", "--file", "-", stdin=subprocess.PIPE)
    runner.says("still reading standard input")
    runner.communicate(b"false &\ntrue &\n")
    assert runner.ends() == 1
    assert "ends in &" in runner.err
    assert status(host)["counts"] == counts(done=1, failed=1)
