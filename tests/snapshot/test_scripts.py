"""The script that a command names is the snapshot's, and other changed scripts hold it back."""

import pytest

from admit.snapshot.invocation import invocation_of
from support.project import Submission

SCRIPT = """#!/bin/bash -e
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
echo "$0" "${BASH_SOURCE[0]}" "$here" "$PWD" "$LINENO" "$#" "$1" "$(cat "$here/beside.txt")"
main() { echo "${BASH_SOURCE[0]}"; python train.py; }
[[ "${BASH_SOURCE[0]}" == "$0" ]] && main
exit 3
"""
COMMANDS = [
    ["bash", "bin/run.sh", "a b"],
    ["./bin/run.sh", "a b"],
    ["bash", "-eo", "pipefail", "../project/bin/run.sh", "x"],
    ["env", "A=1", "timeout", "60", "bin/run.sh", "x"],
    ["sh", "-c", "bash bin/run.sh 'a b' 2>&1"],
    ["bash", "{}/bin/run.sh", "x"],
]


@pytest.mark.parametrize("edit", [SCRIPT, "echo new", None], ids=["untouched", "edited", "gone"])
@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_a_shell_script_runs_as_it_would_have(project, words, edit):
    project.write({"bin/run.sh": SCRIPT, "bin/beside.txt": "beside"})
    job = Submission(project, [word.format(project.folder) for word in words])
    expected = job.run_plainly().stdout.strip()
    project.write({"bin/run.sh": edit, "model.py": "NAME = 'new'"})
    ran = job.run(status=3)
    assert (ran.out, ran.changed) == (expected, [])
    assert expected.endswith("old old")


def test_a_script_that_is_edited_in_place_while_it_runs_goes_on_as_it_began(project):
    wait = "touch up; until [ -e go ]; do sleep .01; done\n"
    project.write({"run.sh": f"{wait}echo old $OLDPWD; missing-program\n"})
    ran = Submission(project, ["bash", "run.sh"], OLDPWD="/tmp").run(
        {"run.sh": f"{wait}echo new\n"}, 127
    )
    assert (ran.out, ran.err) == (
        "old /tmp",
        "run.sh: line 2: missing-program: command not found\n",
    )


@pytest.mark.parametrize("edit", ["print 'new';", None])
def test_a_script_in_another_language_finds_its_neighbours(project, edit):
    text = "#!/usr/bin/perl\n$_ = __FILE__; s|[^/]*$||; print 'old ', `cat $_/beside.txt`;"
    project.write({"bin/run.pl": text, "bin/beside.txt": "beside"})
    jobs = [Submission(project, words) for words in (["perl", "bin/run.pl"], ["bin/run.pl"])]
    project.write({"bin/run.pl": edit})
    assert [job.run().out for job in jobs] == ["old beside"] * 2
    assert {path.name for path in project.folder.glob("bin/*")} <= {"run.pl", "beside.txt"}


def test_a_python_script_that_runs_by_its_first_line(project):
    project.write({"tool": "#!/usr/bin/env python\nimport sys; print(sys.argv, __file__)"})
    job = Submission(project, ["./tool", "x"])
    expected = job.run_plainly().stdout.strip()
    project.write({"tool": None})
    assert job.run().out == expected


@pytest.mark.parametrize(
    "words",
    [
        ["sh", "path.sh"],
        ["sh", "-c", "PYTHONPATH=pkg python show.py"],
        ["env", "PYTHONPATH=pkg", "python", "show.py"],
    ],
)
def test_setting_pythonpath_does_not_lose_the_hook(project, words):
    project.write(
        {
            "path.sh": "export PYTHONPATH=pkg\npython show.py",
            "show.py": "import part; print(part.name())",
        }
    )
    job = Submission(project, words)
    project.write({"pkg/part.py": "def name(): return 'new'"})
    assert job.run().out == "old"


@pytest.mark.parametrize(
    "value", ["$PYTHONPATH:pkg", "${PYTHONPATH:-pkg}", "${PYTHONPATH:+$PYTHONPATH:}pkg"]
)
def test_a_script_that_builds_on_an_unset_pythonpath_gets_what_it_always_did(project, value):
    project.write(
        {
            "run.sh": f"PYTHONPATH={value} python bin/show.py",
            "bin/show.py": "import sys; print(sys.path)",
        }
    )
    job = Submission(project, ["sh", "run.sh"])
    assert job.run().out == job.run_plainly().stdout.strip()


OTHERS = {
    "run.sh": '. "$(dirname "$0")/env.sh"\nC=conf/a.yaml\npython train.py $C\nbash steps/$1.sh\n',
    "env.sh": "export A=1",
    "steps/one.sh": "grep x conf/group/b.yaml",
    "steps/two.sh": "",
    "unrelated.sh": "",
    "unrelated.py": "",
    "calls.py": '"""unrelated.sh"""\nimport subprocess\nsubprocess.run(["sh", "steps/two.sh"])',
    "Makefile": "all:\n\t$(PYTHON) train.py --config conf/a.yaml\n\t@sh steps/two.sh\n",
    "main.R": 'source("lib.R")',
    "lib.R": "",
    "again.sh": '[ "$1" ] || exec "$0" inner',
    "kernel.cu": "",
    "pyproject.toml": "",
}
READ_BY_TRAIN = {"train.py", "model.py", "conf/a.yaml", "conf/group/b.yaml"}


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("python train.py conf/a.yaml", set()),
        ("torchrun --nproc-per-node 2 train.py --config=conf/a.yaml", set()),
        ("conda run -n test python -m pkg.part conf/a.yaml", set()),
        ("uv run train.py", {"pyproject.toml"}),
        ("sh run.sh one", {"env.sh", "steps/one.sh", "conf/group/b.yaml"}),
        ("sh run.sh two", {"env.sh", "steps/two.sh"}),
        ("python calls.py", {"steps/two.sh"}),
        ("make", {"Makefile", "steps/two.sh"}),
        ("Rscript main.R", {"lib.R"}),
        ("perl -Mstrict -w main.R", {"lib.R"}),
        ("sh again.sh", {"again.sh"}),
        (["sh", "-c", "nvcc --version"], set()),
        ("nvcc kernel.cu", {"kernel.cu"}),
        ("python -I train.py", READ_BY_TRAIN),
        ("env -i python train.py", READ_BY_TRAIN),
        ("apptainer exec i.sif python train.py", READ_BY_TRAIN),
        ("/bin/cat conf/a.yaml", {"conf/a.yaml"}),
        ("env cat unrelated.sh", {"unrelated.sh"}),
        ("cp -r conf /tmp/x", {"conf/a.yaml", "conf/group/b.yaml"}),
        (["sh", "-c", "cd steps && sh two.sh"], {"steps/two.sh"}),
        (["sh", "-c", "python train.py && sh steps/two.sh"], {"steps/two.sh"}),
        (["sh", "-c", "echo run.sh; ls *.py"], set()),
    ],
)
def test_only_a_file_that_would_be_read_some_other_way_holds_it_back(project, command, names):
    project.write(OTHERS)
    project.commit()
    job = Submission(project, command.split() if isinstance(command, str) else command)
    assert job.obstacles == []
    project.write({name: project.read(name) + "\n# edited" for name in job.files})
    assert set(job.obstacles) == names


def test_a_file_that_a_shell_tests_for_or_runs_must_be_there(project):
    project.write({"t.py": "#!/usr/bin/env python", "run.sh": "[ -f conf/a.yaml ] && ./t.py"})
    job = Submission(project, ["sh", "run.sh"])
    project.write({"conf/a.yaml": "new", "t.py": "#!/usr/bin/env python\n1"})
    assert job.obstacles == []
    project.write({"conf/a.yaml": None, "t.py": None})
    assert job.obstacles == ["conf/a.yaml", "t.py"]


def test_a_folder_that_a_shell_enters_must_be_there_and_its_scripts_own_is_made(project):
    project.write({"bin/run.sh": 'cd "$(dirname "$0")/.." && python train.py'})
    own, other = (
        Submission(project, ["sh", "bin/run.sh"]),
        Submission(project, ["sh", "-c", "cd pkg; ls"]),
    )
    project.write({"bin": None, "pkg": None})
    assert (own.run().out, other.obstacles) == ("old old", ["pkg/"])


def test_such_a_file_that_is_edited_while_the_job_runs_is_named(project):
    project.write(
        {"run.sh": "touch up; until [ -e go ]; do sleep .01; done; sh in.sh", "in.sh": "echo old"}
    )
    ran = Submission(project, ["sh", "run.sh"]).run({"in.sh": "echo new"})
    assert (ran.out, ran.changed) == ("new", ["in.sh"])


@pytest.mark.parametrize(
    ("command", "reads_stdin"),
    [
        *((line, True) for line in ("bash", "sh -e", "bash -s a", "env A=1 python -u -", "perl")),
        *((line, False) for line in ("bash a", "sh -c a", "python -m a", "python -ca", "cat")),
        *((line, False) for line in ("python -V", "perl -Mstrict a", "julia --eval=1", "node -v")),
    ],
)
def test_which_commands_take_their_script_from_their_input(command, reads_stdin):
    assert invocation_of(command.split(), lambda _: b"").reads_stdin == reads_stdin


def test_so_is_one_that_is_edited_and_put_back(project):
    wait = "touch up; until [ -e go ]; do sleep .01; done"
    put_back = "python -c \"open('in' + '.sh', 'w').write('echo old')\""
    project.write({"run.sh": f"{wait}; sh in.sh; {put_back}", "in.sh": "echo old"})
    ran = Submission(project, ["sh", "run.sh"]).run({"in.sh": "echo newer"})
    assert (ran.out, ran.changed) == ("newer", ["in.sh"])


def test_a_copy_of_a_file_under_its_name_elsewhere_is_no_write_to_it(project):
    job = Submission(
        project, ["sh", "-c", "O=$(mktemp -d -p data); date >$O/a.yaml; python train.py"]
    )
    project.write({"conf/a.yaml": "new"})
    assert job.run().out == "old old"


def test_pythonpath_as_a_mere_word_is_left_alone(project):
    project.write(
        {"run.sh": 'echo PYTHONPATH=a; export "PYTHONPATH=pkg"; python -c "import train"'}
    )
    job = Submission(project, ["sh", "run.sh"])
    project.write({"conf/a.yaml": "new"})
    assert job.run().out == "PYTHONPATH=a\nold old"


def test_a_script_that_calls_itself_many_times_is_read_quickly(project):
    project.write({"run.sh": "".join(f"sh run.sh $1{n}\n" for n in range(20))})
    assert Submission(project, ["sh", "run.sh", "x"]).reach.unled == {"run.sh"}


@pytest.mark.parametrize(
    ("command", "programs"),
    [
        ("timeout 1h python train.py", {"python"}),
        ("./tool.py", {"python3"}),
        ("sh plain.sh", {"sh", "torchrun"}),
        ("sh activates.sh", {"sh"}),
        ("conda run -n other python train.py", set()),
    ],
)
def test_which_programs_must_be_those_of_the_submitters_path(project, command, programs):
    scripts = {"plain.sh": "date; torchrun train.py", "activates.sh": "conda activate x; python"}
    project.write(scripts | {"tool.py": "#!/usr/bin/env python3"})
    assert Submission(project, command.split()).reach.programs == programs
