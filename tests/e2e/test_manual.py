"""The manual's examples, run as they are written."""

import re
import shlex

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
RUN_WHOLE = "running", "queue", "submitting", "library", "rules", "lab"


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


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in RUN_WHOLE)])
def test_every_example_runs(make_host, redis, page):
    host = make_host(4, redis)
    (host.folder / "train.py").write_text(TRAIN)
    try:
        for language, code in examples(page):
            if "tests/run" not in code:  # the block that installs and tests
                run(host, language, code)
    finally:
        host.admit("server", "--stop")
    assert host.ledger.runs()
    assert host.ledger.overlaps() == 0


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
    script, command = (e for e in examples("docs/jobs/submitting.md") if "resumable.py" in e[1])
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
