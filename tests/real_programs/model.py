"""Stands for a user's models. They really train, and note what the tests ask about."""

import json
import multiprocessing
import os
import time
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader

HOST = Path(os.environ["TEST_HOST"])
dataset = torch.arange(8000.0).unsqueeze(1)


def note(**facts):
    variables = "ADMIT_LEASE", "CUDA_VISIBLE_DEVICES", "MASTER_PORT"
    lease, cards, store = map(os.environ.get, variables)
    with open(HOST / "notes", "a") as file:
        file.write(json.dumps({"lease": lease, "cards": cards, "store": store, **facts}) + "\n")


def wait_at_the_gate():
    while not (HOST / "open").exists():
        time.sleep(0.02)


class LightningModel(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr, self.layer = lr, torch.nn.Linear(1, 1)

    def on_train_start(self):
        rates = self.all_gather(torch.tensor(self.lr, dtype=torch.float64)).tolist()
        note(rank=self.global_rank, rates=rates, folder=self.trainer.default_root_dir)
        wait_at_the_gate()

    def training_step(self, batch):
        self.log("loss", loss := self.layer(batch).square().mean())
        return loss

    def train_dataloader(self):
        return DataLoader(dataset[:32] / 32, 8)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


class Model(torch.nn.Module):
    """It sums its samples, so that one which was skipped or seen twice shows."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros((), dtype=torch.float64))
        self.is_resumed = Path("checkpoint.pt").exists()

    def step(self, batch):
        self.total += batch.sum()
        note(total=self.total.item())
        if not self.is_resumed:
            time.sleep(0.1)  # the first attempt would take long

    def state_dict(self):
        time.sleep(1)  # a slow save, during which a worker that got the signal would die
        note(workers_at_the_save=len(multiprocessing.active_children()))
        return super().state_dict()


if __name__ == "__main__":  # as a rank of torchrun
    torch.distributed.init_process_group("gloo")
    torch.distributed.all_reduce(ranks := torch.ones(()))
    note(rank=torch.distributed.get_rank(), ranks=ranks.item())
    wait_at_the_gate()
    torch.distributed.destroy_process_group()
