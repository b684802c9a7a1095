"""Default names say what runs, and never repeat an argument of it."""

import shlex

import pytest

from admit.util.job_names import default_name

LONG = (
    "--nnodes 2 --nproc-per-node gpu --node_rank=0 --rdzv-backend c10d --rdzv-id secret "
    "--rdzv-endpoint node1:29400 --max-restarts 3 --standalone"
)
NAMES = {
    "python train.py secret.py": "train.py",
    "/opt/bin/python3.14t -u -X dev -Wignore src/train.py": "train.py",
    "python -m pkg.train --config secret.py": "pkg.train",
    "python -um pkg.train": "pkg.train",
    "python -mpkg.train secret": "pkg.train",
    "python train.py -m secret": "train.py",
    "python -c 'print(1)' secret.py": "python",
    "python - secret.py": "python",
    "python -m": "python",
    f"torchrun {LONG} train.py secret.py": "train.py",
    f"torchrun {LONG} -m pkg.train secret.py": "pkg.train",
    f"torchrun --module {LONG} pkg.train secret": "pkg.train",
    f"python -m torch.distributed.run {LONG} train.py -m secret": "train.py",
    "python -m torch.distributed.run -m pkg.train": "pkg.train",
    "torchrun -m run secret": "run",
    "torchrun 1_train.py secret.py": "1_train.py",
    "torchrun --unknown value train.py secret.py": "train.py",
    "torchrun -m --unknown pkg.train secret": "torchrun",
    "torchrun --unknown value --no-python tool secret.py": "torchrun",
    "accelerate launch --num_processes 2 --multi_gpu -m pkg.train": "pkg.train",
    "deepspeed --num_gpus 2 train.py": "train.py",
    "uv run --with torch train.py": "train.py",
    "uv run tool --config secret.py": "uv",
    "conda run -n secret python -m pkg.train": "pkg.train",
    "env TOKEN=secret.py nice -n 5 ./train.py": "train.py",
    "env -i tool secret.py": "env",
    "docker run --rm -e A=secret image python -m pkg.train": "pkg.train",
    "bash -e run.sh secret.sh": "run.sh",
    "sh -c 'python train.py' secret.py": "sh",
    "./train --config secret.py": "train",
    "./run.sh secret.py": "run.sh",
    "python " + "x" * 200 + ".py": "x" * 100,
}


@pytest.mark.parametrize(("command", "name"), NAMES.items())
def test_the_name_of(command, name):
    assert default_name(shlex.split(command)) == name
