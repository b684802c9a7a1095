"""The recipes for torchrun, Lightning and checkpoints, and TorchScript under Hydra."""

import json
import shutil
from pathlib import Path

import pytest
from sweep import recipes

from support import until

from .listeners import listening

pytestmark = [pytest.mark.recipes, pytest.mark.timeout(400)]
MODEL = Path(__file__).with_name("model.py")


def follow(host, heading):
    shutil.copy(MODEL, host.folder)
    shutil.copy(MODEL, host.folder / "train.py")  # for a recipe with no script of its own
    (host.folder / "notes").touch()
    return host.spawn("sh", "-ec", recipes.install(host, heading), env={"GLOO_SOCKET_IFNAME": "lo"})


def notes(host):
    return [json.loads(line) for line in (host.folder / "notes").read_text().split("\n")[:-1]]


def wait_for_notes(host, count, process):
    until(lambda: len(notes(host)) >= count or process.poll() is not None, 180, lambda: process.err)
    assert process.poll() is None, process.err
    return notes(host)


def assert_only_stores_listen_beyond_loopback(host, stores):
    private, public = listening(host)
    assert len(private) >= len(notes(host)), "gloo has a port for each rank"
    assert public >= {int(rank["store"]) for rank in notes(host)}
    assert len(public) == stores


def test_torchrun_has_a_rank_for_each_card_of_one_lease(make_host):
    host = make_host(4)
    host.hold("neighbour", "--devices", 1)
    process = follow(host, "torchrun")
    ranks = wait_for_notes(host, 3, process)
    assert sorted(rank["rank"] for rank in ranks) == [0, 1, 2]
    assert {(rank["ranks"], rank["cards"]) for rank in ranks} == {(3, "0,2,3")}
    assert len({rank["lease"] for rank in ranks}) == 1
    assert_only_stores_listen_beyond_loopback(host, 2)  # the ranks', and torchrun's own
    (host.folder / "open").touch()
    assert process.ends() == 0, process.err
    host.finish("neighbour")
    host.assert_clean()


def test_lightnings_ranks_get_their_own_jobs_settings_folder_and_cards(make_host):
    host = make_host(4)
    process = follow(host, "Lightning's DDP under Hydra")
    at_once = wait_for_notes(host, 4, process)
    assert sorted(rank["cards"] for rank in at_once) == ["0,1", "0,1", "2,3", "2,3"]
    assert_only_stores_listen_beyond_loopback(host, 2)  # one for each job
    (host.folder / "open").touch()
    assert process.ends(180) == 0, process.err
    (out,) = host.folder.glob("multirun/*/*")
    assert sorted((rank["folder"], rank["rank"], rank["rates"]) for rank in notes(host)) == [
        (f"{out}/{number}", rank, [lr, lr])
        for number, lr in enumerate((0.1, 0.01, 0.001))
        for rank in (0, 1)
    ]
    assert len({(rank["folder"], rank["lease"]) for rank in notes(host)}) == 3
    assert len(list(out.glob("[0-2]/lightning_logs/*/checkpoints/*.ckpt"))) == 3
    assert not (host.folder / "outputs").exists()
    host.assert_clean()


SCRIPTED = """
import hydra, torch

def double(x: torch.Tensor):
    return 2 * x

@hydra.main(version_base=None)
def main(cfg):
    print("doubled", torch.jit.script(double)(torch.tensor(cfg.a)).item())

main()
"""


def test_torchscript_finds_its_source_in_a_hydra_job(host):
    (host.folder / "app.py").write_text(SCRIPTED)
    process = host.spawn("python", "app.py", "-m", "hydra/launcher=admit", "+a=4")
    assert process.ends(180) == 0, process.err
    assert "doubled 8" in process.out


def test_a_preempted_job_saves_with_its_workers_alive_and_resumes(make_host):
    host = make_host(1)
    process = follow(host, "A checkpoint on SIGTERM")
    wait_for_notes(host, 3, process)
    host.admit("run", "true")
    assert process.ends(180) == 0, (process.out, process.err)
    (save,) = (note for note in notes(host) if "workers_at_the_save" in note)
    assert save["workers_at_the_save"] == 2
    assert len({note["lease"] for note in notes(host)}) == 2
    assert notes(host)[-1]["total"] == sum(range(8000))
    assert host.states() == ["free"]
