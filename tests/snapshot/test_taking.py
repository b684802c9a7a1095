"""What a snapshot takes, from projects of every shape."""

import os
import time

import pytest

from admit.errors import AdmitError
from admit.model.job import KEEP_RECORD_SECONDS
from admit.snapshot import listing, reading, taking
from admit.snapshot.patch import patch_between
from admit.snapshot.store import CodeStore, MissingCode, is_well_formed
from support.project import Project, Submission

CODE = [
    "conf/a.yaml",
    "conf/group/b.yaml",
    "model.py",
    "pkg/__init__.py",
    "pkg/part.py",
    "train.py",
]
NEW_CODE = {
    "new.py": "",
    "new.yaml": "",
    "configs/x/y.toml": "",
    "tool": "#!/bin/sh",
    "lib/z.py": "",
    "lib/z.yaml": "",
}
NEW_DATA = {
    **dict.fromkeys(("notes", "a.ipynb", "a.csv", "a.so", "new.json", "exp1/hparams.yaml"), ""),
    **dict.fromkeys(("outputs/1/.hydra/config.yaml", "wandb/run/code/train.py"), ""),
    **dict.fromkeys(("env/pyvenv.cfg", "env/bin/activate.py", ".cache/x.py"), ""),
    "large.py": "#" * (2**20 + 1),
}


def taken(project, *words):
    return Submission(project, words or ["true"])


@pytest.mark.parametrize("git", ["git", "no commit", "no git", "no git program"])
def test_what_is_code(project, git, monkeypatch):
    if git in ("no commit", "no git"):
        project.write({".git": None})
    if git == "no commit":
        project.git("init", "-q")
    project.write(NEW_CODE | NEW_DATA)
    if git == "no git program":
        monkeypatch.setenv("PATH", "/nowhere")
    job = taken(project)
    assert job.files == sorted([*CODE, *NEW_CODE])
    assert (bool(job.snapshot.code.commit), job.snapshot.code.dirty) == (git == "git", True)


def test_dirty_is_about_code_and_git_is_left_as_it_was(project):
    project.write({"README.md": "", "tracked.json": "{}", "outputs/tracked.py": ""})
    project.commit()
    project.write(
        {"README.md": "edited", "data/ignored.py": "", "model.py": project.read("model.py")}
    )
    index = (project.folder / ".git/index").read_bytes()
    clean = taken(project)
    assert (project.folder / ".git/index").read_bytes() == index
    assert clean.files == sorted([*CODE, "outputs/tracked.py", "tracked.json"])
    assert (clean.snapshot.code.commit, clean.snapshot.code.dirty) == (
        project.git("rev-parse", "HEAD"),
        False,
    )
    project.write({"model.py": None})
    assert taken(project).snapshot.code.dirty


def test_a_subfolder_a_worktree_and_a_submodule(project, scratch):
    library = Project(scratch / "library", {"lib.py": "old"})
    project.git("submodule", "-q", "add", library.folder, "third/lib")
    project.commit()
    project.git("worktree", "add", "-q", scratch / "tree")
    assert taken(Project(scratch / "tree", git=False)).files == CODE
    assert not taken(project).snapshot.code.dirty
    project.write({"third/lib/lib.py": "new"})
    below = taken(Project(project.folder / "conf/group", git=False))
    assert (below.files, below.snapshot.root) == (sorted([*CODE, "third/lib/lib.py"]), "../..")
    assert below.snapshot.code.dirty


def test_links_and_odd_names(project, scratch):
    (scratch / "secret.yaml").write_text("secret")
    odd = os.fsdecode(b"a b\n\xff'\"*.yaml")
    project.write({odd: "old"})
    for name, target in {
        "out.yaml": scratch / "secret.yaml",
        "up": "..",
        "in.yaml": "conf/a.yaml",
        "no.py": "gone",
    }.items():
        (project.folder / name).symlink_to(target)
    os.mkfifo(project.folder / "pipe.py")
    job = Submission(project, f"print(open({odd!a}).read(), open('in.yaml').read())")
    assert job.files == sorted([*CODE, odd, "in.yaml"])
    project.write({odd: "new", "conf/a.yaml": "new"})
    assert job.run().out == "old old"


def test_in_a_home_it_is_the_script_and_what_is_beside_it(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder))
    project.write({"other/thing.py": ""})
    assert taken(project).files == []
    assert taken(project, "python", "train.py").files == [
        name for name in CODE if name.endswith(".py")
    ]


def test_so_it_is_in_a_folder_that_is_too_large_to_be_a_project(project, monkeypatch):
    monkeypatch.setattr(listing, "MOST_ENTRIES", 9)
    project.write({".git": None, "run.sh": ""})
    assert taken(project, "sh", "run.sh").files == ["run.sh"]


def test_a_named_script_is_taken_though_it_is_ignored_or_outside(project, scratch):
    outside = Project(
        scratch / "outside", {"job.py": "import kit; print(kit.A)", "kit.py": "A = 'old'"}, False
    )
    project.write({"data/job.sh": "echo old"})
    jobs = taken(project, "sh", "data/job.sh"), taken(project, "python", "../outside/job.py")
    project.write({"data/job.sh": "echo new"})
    outside.write({"job.py": None, "kit.py": "A = 'new'"})
    assert [job.run().out for job in jobs] == ["old", "old"]


@pytest.mark.parametrize(
    ("limit", "value", "said"),
    [("MAX_FILES", 5, r"5 files.* pkg \(2 files\)"), ("MAX_BYTES", 50, r"most of it in \. ")],
)
def test_too_much_code_is_refused_with_the_largest_folders(
    project, monkeypatch, limit, value, said
):
    monkeypatch.setattr(taking, limit, value)
    with pytest.raises(AdmitError, match=f"{said}.*--live"):
        taken(project)
    assert not list(project.folder.parent.glob("state/*/texts/*"))


@pytest.mark.parametrize("times", [2, 99])
def test_a_file_that_changes_while_it_is_read_is_read_again_or_refused(project, monkeypatch, times):
    read, edits = reading.Project.read, iter(range(times))

    def read_and_edit(self, name):
        found = read(self, name)
        if name == "model.py" and (number := next(edits, None)) is not None:
            project.write({name: f"NAME = {number}"})
        return found

    monkeypatch.setattr(reading.Project, "read", read_and_edit)
    if times == 2:
        assert taken(project, "python", "train.py").run().out == "1 old"
    else:
        with pytest.raises(AdmitError, match=r"model\.py keeps changing"):
            taken(project)


def test_texts_are_stored_once_and_privately_and_deleted_when_long_unused(project):
    old = taken(project)
    project.write({"model.py": "kept"})
    kept = taken(project)
    project.write({"model.py": "recent"})
    recent, store = taken(project), CodeStore(old.settings)
    assert len(list(store.path.glob("texts/*"))) == len(CODE) + 2 - 1  # two configs are alike
    assert not store.path.stat().st_mode & 0o077
    long_ago = (time.time() - KEEP_RECORD_SECONDS - 60,) * 2
    for path in store.path.glob("*/*"):
        if path.name != recent.snapshot.code.id:
            os.utime(path, long_ago)
    store.tidy_if_due(lambda: {kept.snapshot.code.id})
    assert [job.source.version.text("model.py") for job in (kept, recent)] == [b"kept", b"recent"]
    assert len(list(store.path.glob("texts/*"))) == len(CODE)
    with pytest.raises(MissingCode):
        _ = old.files


def test_a_patch_takes_git_from_one_version_to_the_other(project):
    project.write({"crlf.sh": "a\r\nb\r\n"})
    before = taken(project)
    project.write(
        {
            "model.py": "no newline",
            "conf/a.yaml": None,
            "é b.py": "1\n",
            "empty.py": "",
            "crlf.sh": "#!a\r\n",
        }
    )
    after, store = taken(project), CodeStore(before.settings)
    patch = patch_between(store, before.source.version.files, after.source.version.files)
    (project.folder.parent / "patch").write_bytes(b"".join(patch))
    project.git("apply", "-R", "--whitespace=nowarn", "../patch")
    assert taken(project).snapshot.code.id == before.snapshot.code.id


@pytest.mark.parametrize("name", ["../x.py", "a/../../x.py", "a//x.py", "", ".git/hooks/x"])
def test_a_version_from_another_host_may_name_only_plain_paths(name):
    entry = "0" * 32 + "-"
    assert is_well_formed({"a/x.py": entry})
    assert not is_well_formed({name: entry})
    assert not is_well_formed({"x.py": "../" * 11})
