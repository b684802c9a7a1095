"""Real programs leave the same results whether or not their code is touched after submission."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, until
from support.project import Project
from support.submitting import jobs, submit

pytestmark = [pytest.mark.recipes, pytest.mark.timeout(600)]
UV = ROOT / ".venv/bin/uv"

# In every file, the word `old` is what an edit changes.
COMMON = {
    ".gitignore": "__pycache__\nout\noutputs\nmultirun\nlightning_logs\n.venv\nuv.lock\n",
    "kit/__init__.py": "",
    "kit/model.py": "NAME = 'old'\n",
    "kit/notes.py": """import os
def note(name, *facts):
    os.makedirs(out := os.path.dirname(os.path.dirname(__file__)) + '/out', exist_ok=True)
    with open(f'{out}/{name}', 'w') as file: print('old', *facts, file=file)
""",
    "conf/plain.yaml": "word: old\n",
}
HYDRA = {
    "conf/config.yaml": "defaults: [{optimizer: sgd}, _self_]\nword: old\n",
    "conf/optimizer/sgd.yaml": "_target_: kit.optimizer.make\nname: old sgd\n",
    "conf/optimizer/adam.yaml": "_target_: kit.optimizer.make\nname: old adam\n",
    "kit/optimizer.py": "def make(name): return name + ' made old'\n",
    "train.py": """import hydra
from kit.notes import note
@hydra.main(version_base=None, config_path='conf', config_name='config')
def main(cfg): note(cfg.optimizer.name[4:], 'old', cfg.word, hydra.utils.instantiate(cfg.optimizer))
main()
""",
}
LIGHTNING = {
    "kit/samples.py": """class Samples:
    def __len__(self): return 8
    def __getitem__(self, index):
        from kit import model
        return float(index * (model.NAME + open('conf/plain.yaml').read()).count('o' 'ld'))
""",
    "train.py": """import lightning, torch
from kit.notes import note
from kit.samples import Samples
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch): return self.layer(batch.float()[:, None]).square().mean()
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.001)
    def on_train_end(self): note(f'rank{self.global_rank}', 'old', self.layer.weight.item())
if __name__ == '__main__':
    lightning.seed_everything(0)
    loader = torch.utils.data.DataLoader(Samples(), 2, num_workers=1,
                                         multiprocessing_context='spawn')
    trainer = lightning.Trainer(accelerator='cpu', devices=2, strategy='ddp', max_epochs=1)
    trainer.fit(Model(), loader)
""",
}
TORCHRUN = {
    "train.py": """import torch, torch.distributed as ranks
from kit import model, notes
ranks.init_process_group('gloo')
ranks.all_reduce(count := torch.ones(()))
notes.note(ranks.get_rank(), 'old', model.NAME, count.item(), open('conf/plain.yaml').read())
ranks.destroy_process_group()
""",
}
EDITABLE = {
    "pyproject.toml": """[build-system]
requires = ['setuptools']
build-backend = 'setuptools.build_meta'
[project]
name = 'lab'
version = '1'
[project.scripts]
lab = 'lab.cli:main'
""",
    "src/lab/__init__.py": "",
    "src/lab/net.py": "NAME = 'old'\n",
    "src/lab/defaults.yaml": "word: old\n",
    "src/lab/cli.py": """import importlib.resources, os
def main():
    from lab import net
    os.makedirs('out', exist_ok=True)
    defaults = importlib.resources.files('lab').joinpath('defaults.yaml').read_text()
    print('old', net.NAME, defaults, net.__file__.endswith('src/lab/net.py'),
          file=open('out/a', 'w'))
""",
    "scripts/train.py": "from lab.cli import main\nmain()  # old\n",
}
SHOW = """import sys
from kit import model, notes
notes.note(sys.argv[1], 'old', model.NAME, open('conf/plain.yaml').read())
"""
WRAPPER = {
    "scripts/run.sh": """#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PYTHONPATH=$PWD
rm -rf out; mkdir out
git rev-parse --git-dir >out/git.txt
for seed in 1 2; do python scripts/show.py "seed$seed" 2>&1 | tee -a out/log.txt; done
echo old >>out/log.txt
""",
    "scripts/show.py": SHOW,
}
TUNE = """import subprocess, sys
text = open('conf/plain.yaml').read()
open('conf/plain.yaml', 'w').write(text + 'tuned: old\\n')
subprocess.run([sys.executable, 'show.py', 'a'] if sys.argv[1:] else ['true'], check=True)
"""
TUNED = {"tune.py": TUNE, "show.py": SHOW}
MULTIRUN = "python train.py -m optimizer=sgd,adam"
PROGRAMS = {
    "Hydra": (HYDRA, [MULTIRUN]),
    "Hydra's launcher": (HYDRA, [f"{MULTIRUN} hydra/launcher=admit"]),
    "Lightning": (LIGHTNING, ["python train.py"]),
    "torchrun": (TORCHRUN, ["torchrun --standalone --nproc-per-node 2 train.py"]),
    "pip": (EDITABLE, [".venv/bin/python scripts/train.py"]),
    "pip's console script": (EDITABLE, [".venv/bin/lab"]),
    "uv": (EDITABLE, [f"{UV} run --offline --no-build-isolation scripts/train.py"]),
    "a shell wrapper": (WRAPPER, ["scripts/run.sh"]),
    "its own config": (TUNED, ["python tune.py and-show"]),
    "a chain": (TUNED, ["python tune.py", "python show.py a"]),
}


def install(project, name):
    """The environment has this one's setuptools, since the tests have no network."""
    venv = project.folder / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--system-site-packages", venv], check=True)
    pip = (
        venv / "bin/python",
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-build-isolation",
        "-e",
        ".",
    )
    uv = UV, "sync", "--offline", "--no-build-isolation"
    subprocess.run(uv if name == "uv" else pip, cwd=project.folder, check=True)


def contents(folder, but=()):
    paths = (path for path in folder.rglob("*") if path.is_file())
    names = (path.relative_to(folder) for path in paths)
    kept = (name for name in names if {*but}.isdisjoint(name.parts))
    return {str(name): (folder / name).read_bytes() for name in kept}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_results_are_the_same_whatever_happens_to_the_code(make_host, name):
    own, commands = PROGRAMS[name]
    files, results = COMMON | own, {}
    edited = {path: text.replace("old", "new") for path, text in files.items() if "old" in text}
    gone = {Path(path).parts[0]: None for path in edited}
    if name == "uv":  # it installs the project anew if `src` itself comes or goes
        gone = {"src/lab" if path == "src" else path: None for path in gone}
    for fate in ("live", "untouched", "edited", "deleted", "on another branch"):
        host = make_host(2)
        project = Project(host.folder / "project", files)
        project.add_branch("other", edited | {"kit/model.py": None, "kit/model/__init__.py": ""})
        if own is EDITABLE:
            install(project, name)
        host.hold("gate", "-n", 2)
        ids, here = [], {"cwd": project.folder, "env": {"GLOO_SOCKET_IFNAME": "lo"}}
        for command in commands:
            flags = ["--live"] * (fate == "live") + [f"--after={job_id}" for job_id in ids]
            ids.append(submit(host, "-n", 2, *flags, "--", *command.split(), **here))
        if fate == "on another branch":
            project.git("checkout", "-q", "other")
        project.write({"edited": edited, "deleted": gone}.get(fate, {}))
        outputs = "out", "multirun", "lightning_logs", "__pycache__"
        before = contents(project.folder, outputs)
        host.finish("gate")
        waiting = host.start("wait", *ids)
        assert waiting.ends(200) == 0, (fate, [host.admit("logs", i).out for i in ids])
        results[fate] = contents(project.folder / "out")
        after, written = contents(project.folder, outputs), ["conf/plain.yaml"] * (own is TUNED)
        assert [
            path for path in {*before, *after} if before.get(path) != after.get(path)
        ] == written
        if fate != "live":
            assert jobs(host)[-1]["code"]["changed"] == written, fate
    assert b"old" in b"".join(results["live"].values())
    assert results == dict.fromkeys(results, results["live"])


def test_the_ranks_of_a_multirun_keep_its_code(make_host):
    host, files = make_host(2), COMMON | HYDRA | LIGHTNING
    task = (
        "import hydra\n@hydra.main(version_base=None, config_path='conf', config_name='config')\n"
    )
    task += "def main(cfg):\n    global note; plain = note\n"
    task += "    note = lambda name, *facts: plain(name + cfg.optimizer.name[4:], cfg.word, *facts)"
    train = files["train.py"].replace("if __name__ == '__main__':", task)
    project = Project(
        host.folder / "project", files | {"train.py": train + "if __name__ == '__main__': main()"}
    )
    host.hold("gate", "-n", 2)
    words = *MULTIRUN.split(), "hydra/launcher=admit", "hydra.launcher.n=2"
    multirun = host.spawn(*words, cwd=project.folder, env={"GLOO_SOCKET_IFNAME": "lo"})
    until(lambda: host.scan().waiters, 120, lambda: multirun.err)
    project.write({"train.py": "half typed (", "kit": None, "conf": None})
    host.finish("gate")
    assert multirun.ends(300) == 0, multirun.err
    found = contents(project.folder / "out")
    assert sorted(found) == ["rank0adam", "rank0sgd", "rank1adam", "rank1sgd"]
    (result,) = set(found.values())
    assert result.startswith(b"old old old ")
