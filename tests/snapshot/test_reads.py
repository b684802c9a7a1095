"""A job's Python reads the snapshot's code, under the real paths, and all else as it is."""

import os
import sys
from pathlib import Path

import pytest

from support.project import WAIT_FOR_GO, Submission

EDITED = {"model.py": "NAME = 'new'\n", "conf/a.yaml": "new", "train.py": "half typed ("}
GONE = dict.fromkeys(("model.py", "conf", "train.py", "pkg"))
PYTHONS = [sys.executable, *filter(None, os.environ.get("TEST_OTHER_PYTHONS", "").split(":"))]

SURVEY = """
import glob, inspect, io, os, pathlib, pickle, pkgutil, runpy, shutil, sys, tempfile
import model, pkg.part
here = pathlib.Path(__file__).resolve().parent
print(__file__, __name__, __spec__, sys.argv, sys.path, model.__file__, model.NAME)
print(inspect.getsource(pkg.part.name), [m.name for m in pkgutil.iter_modules(pkg.__path__)])
for path in ('conf/a.yaml', b'conf/a.yaml', here / 'pkg/../conf/a.yaml', './conf//a.yaml'):
    with open(path) as file:
        print(file.name, file.read(), os.path.getsize(path), os.access(path, os.R_OK))
print(os.read(os.open('conf/a.yaml', os.O_RDONLY), 9), (here / 'conf/a.yaml').read_text())
print(sorted(os.listdir('conf')), sorted(os.listdir(b'conf')), os.path.isdir('conf/group/'))
print(sorted(glob.glob('conf/**/*.yaml', recursive=True)), sorted(map(str, here.rglob('*.yaml'))))
print(sorted((top, sorted(files)) for top, _, files in os.walk('conf')), os.path.exists('conf/no'))
print(runpy.run_path('model.py')['NAME'], open('data/set').read())
with tempfile.TemporaryDirectory() as out:
    shutil.copytree('conf', out + '/c')
    print(open(out + '/c/group/b.yaml').read(), oct(os.stat(out + '/c/a.yaml').st_mode))
print(io.FileIO('conf/a.yaml').read(), isinstance(open('model.py', 'rb', 0), io.FileIO))
class Holder: read, look = open, os.stat
print(Holder().read('conf/a.yaml').read(), Holder().look('model.py').st_size)
print(repr(open), io.open is open, shutil.rmtree.avoids_symlink_attacks)
print(pickle.loads(pickle.dumps((open, os.stat))) == (open, os.stat))
try: open(pathlib.Path('conf/missing.yaml'), 'r+')
except OSError as error: print(error)
"""


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("edits", [{}, EDITED, GONE], ids=["untouched", "edited", "gone"])
def test_a_program_sees_what_it_would_have_seen_at_submission(project, edits, python):
    project.write({"train.py": SURVEY})
    job = Submission(project, [python, "train.py", "an argument"])
    expected = job.run_plainly()
    assert not expected.returncode, expected.stderr
    project.write(edits)
    ran = job.run()
    assert (ran.out, ran.changed) == (expected.stdout.strip(), [])
    assert bool(ran.remark) == bool(edits)


@pytest.mark.parametrize("lister", ["listdir", "scandir"])
@pytest.mark.parametrize("gone", ["conf", "conf/a.yaml"])
def test_what_goes_in_the_instant_of_a_listing_is_listed(project, lister, gone):
    program = f"""import ctypes, os, sys
rename = ctypes.CDLL(None).rename  # unseen by the hook, as a person's change is
sys.addaudithook(lambda event, _: event == 'os.{lister}' and rename(b'{gone}', b'data/gone'))
print(sorted(getattr(entry, 'name', entry) for entry in os.{lister}('conf')))
"""
    ran = Submission(project, program).run()
    assert not (project.folder / gone).exists()
    assert (ran.out, ran.changed) == ("['a.yaml', 'group']", [])


def test_a_script_that_is_replaced_in_the_instant_before_python_reads_it_is_named(project):
    late_edit = """import ctypes, sys
rename = ctypes.CDLL(None).rename
sys.addaudithook(lambda event, _: event == 'cpython.run_file' and rename(b'data/new', b'train.py'))
"""
    project.write({"data/sitecustomize.py": late_edit, "data/new": "print('new')"})
    job = Submission(project, ["env", f"PYTHONPATH={project.folder}/data", PYTHONS[0], "train.py"])
    ran = job.run()
    assert (ran.out, ran.changed) == ("new", ["train.py"])


def test_data_and_new_files_are_read_as_they_are(project):
    job = Submission(project, "import extra; print(open('data/set').read(), open('n.yaml').read())")
    project.write({"data/set": "late", "n.yaml": "late", "extra.py": ""})
    os.utime(project.folder / "extra.py", (job.snapshot.taken_at + 1,) * 2)
    ran = job.run()
    assert (ran.out, ran.changed) == ("late late", ["extra.py"])


@pytest.mark.parametrize("edits", [EDITED, GONE], ids=["edited", "gone"])
def test_edits_while_it_runs_reach_neither_it_nor_its_workers(project, edits):
    work = f"""import multiprocessing, os, subprocess, sys
def work():
    import model
    print(model.NAME, open('conf/a.yaml').read(), flush=True)
if __name__ == '__main__':
    subprocess.run(['git', 'status', '-s'], stdout=subprocess.DEVNULL)
    subprocess.run(['cmp', '/dev/null', '/dev/null']), os.system('find data >/dev/null')
    exec({WAIT_FOR_GO!r})
    os.environ['PYTHONPATH'] = '/nowhere'
    worker = multiprocessing.get_context('spawn').Process(target=work)
    worker.start(), worker.join(), work()
    subprocess.run([sys.executable, '-c', 'import train; train.work()'], env=dict(os.environ))
"""
    project.write({"train.py": work})
    ran = Submission(project, ["python", "train.py"]).run(meanwhile=edits)
    assert (ran.out, ran.changed) == ("old old\n" * 2 + "old old", [])
    assert "'model.py' has changed, and is read as it was submitted" in ran.log


def test_a_traceback_shows_the_text_that_ran(project):
    project.write(
        {"train.py": "import model\n\nmodel.fail()\n", "model.py": "def fail():\n    1 / 0\n"}
    )
    job = Submission(project, ["python", "train.py"])
    project.write({"train.py": "a\nb\nc\n", "model.py": None})
    err = job.run(status=1).err
    assert "model.fail()" in err
    assert f'"{project.folder}/model.py", line 2, in fail\n    1 / 0' in err


def test_bytecode_of_another_text_is_neither_read_nor_replaced(project):
    job = Submission(project, ["python", "train.py"])
    project.write({"model.py": "NAME = 'new'\n"})
    os.utime(project.folder / "model.py", (1e9, 1e9))
    assert job.run_plainly().stdout == "new old\n"
    (cached,) = project.folder.glob("__pycache__/model.*")
    before = cached.read_bytes()
    assert job.run().out == "old old"
    assert cached.read_bytes() == before


def test_an_edit_within_a_second_of_a_run_is_not_hidden_by_bytecode(project):
    Submission(project, ["python", "train.py"]).run_plainly()
    was = (project.folder / "model.py").stat().st_mtime
    project.write({"model.py": "NAME = 'new'\n"})
    for path in (project.folder / "model.py", *project.folder.glob("__pycache__/*")):
        os.utime(path, (was, was))
    job = Submission(project, ["python", "train.py"])
    assert (job.run_plainly().stdout, job.run().out) == ("old old\n", "new old")


def test_a_new_package_or_module_does_not_hide_the_snapshots(project):
    project.write({"space/thing.py": "NAME = 'old'"})
    job = Submission(project, "import model, space.thing; print(model.NAME, space.thing.NAME)")
    project.write({"model.py": None, "model/__init__.py": "NAME = 'new'", "space.py": ""})
    assert job.run().out == "old old"


def test_an_editable_install_is_found_though_its_folder_has_gone(project, scratch):
    project.write({"src/kit/__init__.py": "NAME = 'old'"})
    (site := scratch / f"user/lib/python3.{sys.version_info[1]}/site-packages").mkdir(parents=True)
    (site / "kit.pth").write_text(f"{project.folder}/src\n")
    python = str(Path(sys.base_prefix, f"bin/python3.{sys.version_info[1]}"))
    job = Submission(
        project, "import kit; print(kit.NAME)", (), python, PYTHONUSERBASE=str(scratch / "user")
    )
    project.write({"src": None})
    assert job.run().out == "old"


def test_the_users_own_sitecustomize_runs_too(project, scratch):
    (scratch / "sitecustomize.py").write_text("print('mine')")
    code = "import sitecustomize, model; print(sitecustomize.__file__, model.NAME)"
    job = Submission(project, code, PYTHONPATH=str(scratch))
    project.write(EDITED)
    assert job.run().out == f"mine\n{scratch}/sitecustomize.py old"


@pytest.mark.parametrize(
    "code",
    [
        "print(open(here + '/../data/set').read())",
        "print('early' * os.path.exists(here + '/../data/set'))",
        "os.chdir(here); print(open('../data/set').read())",
    ],
)
def test_data_is_found_by_way_of_a_folder_that_has_gone(project, code):
    project.write(
        {
            "bin/x/show.py": f"import os; here = os.path.dirname(__file__)\n{code}".replace(
                "../", "../../"
            )
        }
    )
    job = Submission(project, ["python", "bin/x/show.py"])
    project.write({"bin": None})
    assert job.run().out == "early"


def test_a_link_that_the_job_moves_leads_to_its_new_target(project):
    project.write({"one/c.yaml": "one", "two/c.yaml": "two"})
    project.commit()
    code = """import os
for name in ('one', 'two'):
    os.symlink(name, 'now'); print(open(os.path.abspath('now/c.yaml')).read()); os.remove('now')"""
    job = Submission(project, code)
    project.write({"one/c.yaml": "new"})
    assert job.run().out == "one\ntwo"


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("subprocess.run(['cat', 'conf/a' + '.yaml'])", "conf/a.yaml"),
        ("os.system('cat <conf/a.yaml')", "conf/a.yaml"),
        ("subprocess.run([sys.executable, '-I', '-c', ''])", "model.py"),
        ("subprocess.run([sys.executable, '-c', ''], env={})", "model.py"),
    ],
)
def test_what_a_child_with_no_hook_may_have_read_is_named(project, call, name):
    job = Submission(project, f"import os, subprocess, sys; {call}")
    project.write({"conf/a.yaml": "new", "model.py": "NAME = 'new'"})
    ran = job.run()
    assert ran.changed == [name]
    assert f"{name!r} has changed, and whatever reads it gets it as it is" in ran.log


def test_if_no_python_had_the_hook_all_that_has_changed_is_named(project, scratch):
    (scratch / "activate").write_text("export PYTHONPATH=/nowhere")
    job = Submission(project, ["sh", "-c", f". {scratch}/activate; python train.py"])
    project.write({"model.py": "NAME = 'new'"})
    ran = job.run()
    assert (ran.out, ran.changed) == ("new old", ["model.py"])
    assert "'model.py' has changed, and whatever reads it gets it as it is" in ran.log


@pytest.mark.parametrize("gone", ["kit/model.py", "kit"])
def test_a_module_that_has_gone_while_a_shell_might_write_is_named(project, gone):
    look = "try:\n from kit import model\nexcept ImportError:\n print('missing')"
    project.write({"kit/model.py": "", "look.py": look})
    ran = Submission(project, ["sh", "-c", f"rm -r {gone}; python look.py"]).run()
    assert (ran.out, ran.changed) == ("missing", ["kit/model.py"])
