"""Commands whose work would not be under their lease."""

import shlex

import pytest

from admit.errors import BadRequest
from admit.job.escapes import check_command

V = "CUDA_VISIBLE_DEVICES"
SCRIPTS = {
    "pins.py": f"import os\nif __name__ == '__main__':\n    os.environ['{V}'] = '1'\n",
    "tells.py": f'"""{V}=0 python tells.py"""\nimport os\nos.environ.setdefault("{V}", "0")\n'
    f'if debug:\n    os.environ["{V}"] = "0"\nos.environ["{V}"] = ""\n',
    "pins.sh": f"#!/bin/sh\nexport {V}=$1\necho ${V}\ntrain\n",
    "calls": "#!/bin/sh\npython pins.py\n",
    "tells.sh": f"# {V}=0 ./tells.sh\ncat <<END\n{V}=0 ./tells.sh\nEND\ndocker run -d db\ntrain\n",
    "default.sh": f'[ -z "${V}" ] && export {V}=0\ntrain\n',
    "driver.sh": f"export {V}=2,3\nadmit run -- train\n",
    "loops.sh": "sh loops.sh\n",
}


@pytest.fixture
def check(tmp_path):
    for name, text in SCRIPTS.items():
        (tmp_path / name).write_text(text)
    return lambda line, **options: check_command(shlex.split(line), str(tmp_path), **options)


@pytest.mark.parametrize(
    "line",
    [
        f"env {V}=0 train",
        f"nohup /usr/bin/env A=1 {V}=GPU-1234 train",
        f"env -u {V} train",
        "env -i train",
        f"make train {V}=1",
        f"sh -c '{V}=0,1 train'",
        f"""bash -lc 'cd x; export {V}="$n"; train'""",
        f"bash -e -o pipefail -c 'unset {V}; train'",
        f"sh -c 'echo ${V}; {V}=$((1 + 1)) train'",
        f"sh -c '{V}=${V},3 train'",
        f"sh -c 'for n in 0 1; do {V}=$n train; done'",
        f"docker run --gpus all --env={V}=3 image",
        f"""python -c 'import os; os.environ["{V}"] = "0"; import torch'""",
        "python -u pins.py",
        "torchrun --nproc-per-node 2 pins.py",
        "bash pins.sh 0",
        "./calls",
        "sh -c 'python pins.py | tee log'",
    ],
)
def test_a_command_that_chooses_its_card_is_refused(check, line):
    with pytest.raises(BadRequest, match=f"changes {V} by .*--devices"):
        check(line, needs_gpu=False)


@pytest.mark.parametrize(
    "line",
    [
        f"env {V}= train",
        f"env {V}=-1 train",
        f"sh -c '{V}=\"\" prepare && train'",
        f"sh -c '{V}=${{{V}%%,*}} train'",
        f"sh -c '{V}=${{{V}:-0}} train'",
        f"sh -c 'env -i {V}=$ADMIT_GPU_UUIDS train'",
        f"bash -c 'for n in ${{{V}//,/ }}; do {V}=$n train; done'",
        f"sh -c 'for n in $(echo ${V} | tr , \" \"); do {V}=$n train; done'",
        f"sh -c 'bash pins.sh ${V}'",
        f"sh -c 'echo {V}=0; grep {V}=1 log'",
        f"python train.py --note {V}=0",
        f"env {V}=2,3 admit run -- train",
        f"docker run -e {V} image train -d data",
        "docker run --rm -it image python pins.py -d",
        "python tells.py",
        "python lint.py pins.py",
        "cat pins.sh",
        "python pins.py -m hydra/launcher=admit",
        "sh -c 'cd other && python pins.py'",
        "sh tells.sh",
        "sh default.sh",
        "sh driver.sh",
        "sh loops.sh",
        "screen -dm train",
        'sh -c "it\'s"',
    ],
)
def test_an_ordinary_command_is_not(check, line):
    assert check(line) is None


@pytest.mark.parametrize(
    "line",
    ["docker run --gpus all -d image", "podman run -itd image", "sh -c 'tmux new -d train'"],
)
def test_work_for_a_daemon_is_refused_if_it_needs_a_card(check, line):
    with pytest.raises(BadRequest, match="daemon, which has no lease"):
        check(line)
    assert check(line, needs_gpu=False) is None
