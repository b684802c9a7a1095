"""The manual's examples, run as they are written."""

import re
import shlex
from collections import Counter
from itertools import chain

import pytest

from admit.cli.setup import setup
from support import ROOT, free_port
from support.host import job
from support.manual import examples, text_of

TRAIN = f"""
import subprocess

def train(device=None):
    subprocess.run({job()}, check=True)

if __name__ == "__main__":
    train()
"""
GUIDE = "docs/jobs/guide.md"
RUN_WHOLE = [
    [GUIDE],
    ["docs/jobs/running.md", "docs/jobs/queue.md"],
    ["docs/jobs/library.md"],
    ["docs/lab/setup.md", "docs/lab/rules.md", "docs/lab/reports.md"],
]
"""Pages in one list are run one after another, on one host."""


def run(host, language, code, **options):
    if named := re.match(r"# (\w+\.py)\n", code):
        return (host.folder / named[1]).write_text(code)
    if language == "python":
        return host.python(code, **options)
    for port in ("19379", "19400"):
        code = code.replace(f"0.0.0.0:{port}", f"127.0.0.1:{free_port()}")
    process = host.spawn("bash", "-ec", code, **options)
    assert process.ends() == 0, (code, process.err)
    return process


def commands(*pages):
    """The pages' shell commands, without their comments."""
    blocks = (code for page in pages for language, code in examples(page) if language == "sh")
    return {line.partition(" # ")[0].strip() for code in blocks for line in code.splitlines()}


@pytest.mark.parametrize("pages", RUN_WHOLE, ids=" ".join)
def test_every_example_runs(make_host, redis, pages):
    host = make_host(4, redis)
    (host.folder / "train.py").write_text(TRAIN)
    try:
        for language, code in chain(*map(examples, pages)):
            if "resumable.py" not in code:  # it takes seconds, and has a test of its own
                run(host, language, code)
    finally:
        host.admit("server", "--stop")
    assert host.ledger.runs()
    assert host.ledger.overlaps() == 0


def test_the_readme_has_only_commands_that_are_run_for_the_guide():
    assert [language for language, _ in examples("README.md")] == ["sh"]
    assert commands("README.md") <= commands(GUIDE)


def test_no_command_is_run_for_two_pages():
    pages = Counter(command for page in chain(*RUN_WHOLE) for command in commands(page))
    assert [command for command, count in pages.items() if count > 1] == []


@pytest.mark.parametrize("page", ["docs/lab/setup.md", "docs/lab/deployment.md"])
def test_a_lab_takes_ten_steps_and_one_a_host(page):
    """A step is one command or one edit."""
    steps = re.search(r"^## The steps\n.*?^```bash\n(.*?)^```", text_of(page), re.M | re.S)[1]
    *once, each = steps.splitlines()
    assert len(once) <= 10
    assert each.endswith("# for each GPU host")
    assert not re.search("&&|;|for each", "\n".join(once))
    for path in re.findall(r"deploy/(?!secrets|\.env)\S+", steps):
        assert (ROOT / path).exists()
    for flags in re.findall(r"admit setup(.*)", steps):
        setup.make_context("setup", shlex.split(flags, comments=True))


def test_the_checkpoint_recipe_finishes_in_several_attempts(host):
    script, command = (e for e in examples(GUIDE) if "resumable.py" in e[1])
    run(host, *script)
    assert "attempt 2 of 7" in run(host, "sh", command[1].replace("12h", "2s")).out


FILE_LOCK, PRINTED_IDS, GET_AVAILABLE, MIG_SCAN = examples("docs/jobs/coming-from.md")


def test_coming_from_a_file_lock(make_host):
    host = make_host("[[gpu]]\ncount = 2")
    host.hold("holder", "--devices", 1)
    waiting = host.start_python(FILE_LOCK[1]).says("is waiting")
    host.finish("holder")
    assert (waiting.ends(), waiting.out) == (0, "[1] cuda:0\n")
    host.set_machine('[[fault]]\ncall = "nvmlInit"\nerror = 9')
    assert run(host, *FILE_LOCK).out == "[] cpu\n"


def test_coming_from_printed_ids(make_host):
    host = make_host(4)
    host.hold("holder", "--devices", 1)
    assert run(host, *PRINTED_IDS).out == "0,2\n"
    assert host.states() == ["free", "leased", "free", "free"]


def test_coming_from_get_available(make_host):
    lightly_used = '[[gpu]]\nutilization = "10%"\nprocess = [{pid = 4242, memory = "3G"}]\n'
    host = make_host(f"[[gpu]]\ncount = 3\n{lightly_used}[[fault]]\ngpu = 2\nerror = 15")
    assert run(host, *GET_AVAILABLE).out == "[3, 1] ['cuda:0', 'cuda:1']\n"


def test_coming_from_a_mig_scan(make_host):
    host = make_host('[[gpu]]\nmig = ["1g.10gb"]')
    assert run(host, *MIG_SCAN).out == f"cuda:0 {host.uuids[1]}\n"
    host.hold("holder")
    assert run(host, *MIG_SCAN).out == "cpu \n"
