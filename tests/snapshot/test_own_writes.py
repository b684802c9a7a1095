"""A job reads back whatever it writes, however it writes it, and so does the work that follows."""

import json
import os
import re

import pytest

from support.project import WAIT_FOR_GO, Submission

SHOW = "import os; print(os.path.exists('conf/a.yaml') and open('conf/a.yaml').read().strip())"
WRITE = "open('conf/a.yaml', 'w').write('own')"
IN_PYTHON = [
    (WRITE, "own"),
    ("open('conf/a.yaml', 'a').write('own')", "oldown"),
    ("pathlib.Path('conf/a.yaml').write_text('own')", "own"),
    ("open('t', 'w').write('own'); os.replace('t', 'conf/a.yaml')", "own"),
    ("shutil.copy('data/set', 'conf/a.yaml')", "early"),
    ("os.symlink('conf/a.yaml', 'link'); open('link', 'w').write('own')", "own"),
    ("import io; io.FileIO('conf/a.yaml', 'w').write(b'own')", "own"),
    ("os.truncate('conf/a.yaml', 1)", "o"),
    ("os.remove('conf/a.yaml')", "False"),
    ("shutil.rmtree('conf')", "False"),
    ("os.rename('conf', 'aside')", "False"),
    ("subprocess.run(['sed', '-i', 's/old/own/', 'conf/a.yaml'])", "own"),
    ("subprocess.run('echo own >conf/a.yaml', shell=True)", "own"),
    (f"subprocess.run([sys.executable, '-c', {WRITE!r}])", "own"),
    (f"subprocess.run([sys.executable, '-Sc', {WRITE!r}])", "own"),
    ("os.system('rm -r conf')", "False"),
    ("os.system('(cat data/pipe >conf/a.yaml; touch up) &'); open('data/pipe', 'w').write('own')\n"
     "while not os.path.exists('up'): pass", "own"),
]  # fmt: skip
IN_SHELL = [
    "sed -i s/old/own/ conf/a.yaml",
    "f=$(echo conf/a.yaml); echo own >$f",
    "f=$(echo conf/a.yaml); : >$f; python -c 'print(\"own\")' >>$f",
    "f=$(echo conf/a.yaml); python -c 'print(\"own\")' | tee $f >/dev/null",
    "mkdir other; echo own >other/a.txt; cp other/a.txt $(echo conf/a.yaml)",
    "python -c 'import os; os._exit(0)'; find conf -name 'a.*' -exec sed -i s/old/own/ {} +",
    "git checkout -q own",
]


@pytest.mark.parametrize(("write", "seen"), IN_PYTHON)
def test_what_python_writes_or_has_written(project, write, seen):
    os.mkfifo(project.folder / "data/pipe")
    ran = Submission(project, f"import os, pathlib, shutil, subprocess, sys; {write}\n{SHOW}").run()
    assert (ran.out, ran.changed) == (seen, ["conf/a.yaml"])


@pytest.mark.parametrize("write", IN_SHELL)
def test_what_its_shell_writes(project, write):
    project.add_branch("own", {"conf/a.yaml": "own"})
    project.write({"run.sh": f'{write}\npython -c "{SHOW}"\n'})
    ran = Submission(project, ["bash", "run.sh"]).run()
    assert (ran.out, ran.changed) == ("own", ["conf/a.yaml"])


def test_what_its_shell_writes_in_the_background(project):
    writer = "(until [ -e up ]; do sleep .01; done; echo own >$(echo conf/a.yaml); touch go) &"
    project.write({"run.sh": f"{writer}\npython show.py\n", "show.py": WAIT_FOR_GO + SHOW})
    assert Submission(project, ["sh", "run.sh"]).run().out == "own"


def test_a_branch_that_it_checks_out_counts_even_if_that_is_there_already(project):
    project.add_branch("own", {"model.py": "NAME = 'own'"})
    job = Submission(project, ["sh", "-c", "git checkout -q own && python train.py"])
    assert [job.run().out, Submission(project, job.words).run().out] == ["own old"] * 2
    project.git("checkout", "-q", "main")
    job = Submission(project, job.words)
    project.git("checkout", "-q", "own")
    assert job.run().out == "own old"


def test_json_that_a_compiled_library_writes(project):
    project.write({"t.json": "1", "data/tokenizers/__init__.py": ""})
    project.commit()
    save = "import ctypes; c = ctypes.CDLL(None); c.write(c.open(b't.json', 1), b'2', 1)"
    code = f"import tokenizers; {save}; print(open('t.json').read())"
    assert Submission(project, code, PYTHONPATH="data").run().out == "2"


def test_a_persons_edit_while_its_python_runs_is_not_taken_for_its_shells(project):
    steps = "find data >/dev/null\npython wait.py\nfind data >/dev/null\npython train.py\n"
    project.write({"run.sh": steps, "wait.py": WAIT_FOR_GO})
    ran = Submission(project, ["sh", "run.sh"]).run({"model.py": None, "conf/a.yaml": "new"})
    assert (ran.out, ran.changed) == ("old old", [])


def test_an_edit_that_may_be_its_shells_is_read_as_it_is_and_named(project):
    steps = "find data >up; until [ -e go ]; do sleep .01; done; python train.py"
    ran = Submission(project, ["sh", "-c", steps]).run({"conf/a.yaml": "new"})
    assert (ran.out, ran.changed) == ("old new", ["conf/a.yaml"])


def test_a_shell_that_writes_no_code_leaves_no_doubt(project):
    steps = "mkdir -p o; date >o/d.txt; touch up; until [ -e go ]; do sleep .01; done"
    steps += "; python train.py 2>&1 | tee o/$$.log"
    ran = Submission(project, ["sh", "-c", steps]).run({"conf/a.yaml": "new"})
    assert (ran.out, ran.changed) == ("old old", [])


def test_later_attempts_and_later_jobs_see_config_but_not_doubtful_source(project):
    steps = "python train.py; grep -rl old --exclude-dir=.git -I . | xargs -r sed -i s/old/own/"
    first, second = (
        Submission(project, ["sh", "-c", steps]),
        Submission(project, ["python", "train.py"]),
    )
    unrelated = Submission(project, second.words)
    second.written = first.run().written
    assert [job.run().out for job in (first, second, unrelated)] == ["old own"] * 2 + ["old old"]


def test_a_later_job_sees_config_that_did_not_exist_when_the_first_was_submitted(project):
    first = Submission(project, ["sh", "-c", "echo best >conf/best.yaml"])
    project.write({"conf/best.yaml": "so far"})
    second = Submission(project, "print(open('conf/best.yaml').read())")
    second.written = first.run().written
    assert second.run().out == "best"


def test_jobs_that_add_to_one_tracked_file_lose_nothing(project):
    project.write({"scores.json": "[]"})
    project.commit()
    add = "import json; s = json.load(open('scores.json'))\n"
    add += "json.dump(s + [1], open('scores.json', 'w'))"
    for job in [Submission(project, add) for _ in range(3)]:
        job.run()
    assert json.loads(project.read("scores.json")) == [1, 1, 1]


@pytest.mark.parametrize(
    "write", ["open('best.yaml', 'w').write('own')", ["sh", "-c", "echo own >best.yaml"]]
)
def test_an_untracked_file_that_one_job_writes_is_output_for_all(project, write):
    project.write({"best.yaml": "stale"})
    first, second = (
        Submission(project, write),
        Submission(project, "print(open('best.yaml').read())"),
    )
    first.run()
    assert second.run().out == "own"


def test_jobs_that_each_set_one_config_do_not_hold_each_other_up(project):
    step = "sed -i 's/.*/{}/' conf/a.yaml; cat conf/a.yaml >/dev/null; python train.py"
    jobs = [Submission(project, ["sh", "-c", step.format(n)]) for n in "122"]
    assert [job.run().out for job in jobs] == ["old 1", "old 2", "old 2"]


def test_an_edit_that_a_job_writes_over_is_kept(project):
    job = Submission(
        project, "t = open('conf/a.yaml').read(); open('conf/a.yaml', 'w').write(t + '!')"
    )
    project.write({"conf/a.yaml": "an hour's work"})
    copy = re.search("a copy is '(.*)'", job.run().log)[1]
    assert (project.read("conf/a.yaml"), project.read(copy)) == ("old!", "an hour's work")


def test_it_can_write_in_and_remove_what_only_the_snapshot_has(project):
    code = """import os
if not os.path.exists('conf/group'): os.makedirs('conf/group')
open('conf/group/out.txt', 'w').write('result'); os.remove('conf/a.yaml')
print(sorted(os.listdir('conf/group')), os.listdir('conf'))"""
    job = Submission(project, code)
    project.write({"conf": None})
    assert job.run().out == "['b.yaml', 'out.txt'] ['group']"


def test_it_can_write_the_only_file_of_a_folder_that_has_gone(project):
    job = Submission(project, "open('conf/group/b.yaml', 'w').write('own')")
    project.write({"conf": None})
    job.run()
    assert project.read("conf/group/b.yaml") == "own"


def test_a_temporary_file_in_the_project_is_no_write_to_it(project):
    job = Submission(project, "import tempfile; tempfile.TemporaryFile(dir='.'); import train")
    project.write({"conf/a.yaml": "new"})
    assert job.run().out == "old old"


def test_with_its_ledger_lost_it_reads_all_as_it_is_and_says_so(project):
    code = "import os; os.remove(os.environ['ADMIT_CODE'])\n"
    code += f"os.system('sed -i s/old/own/ conf/a.yaml'); {SHOW}"
    ran = Submission(project, code).run()
    assert (ran.out, ran.changed) == ("own", ["conf/a.yaml"])
