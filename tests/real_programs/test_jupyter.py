"""The recipe for Jupyter, in a real kernel and a real server."""

import contextlib
import json
import sys
import urllib.request

import pytest
from sweep import recipes

from support import free_port, until

from .listeners import listening

pytestmark = pytest.mark.recipes

MULTIRUN = """
import hydra, os, sys

@hydra.main(version_base=None)
def main(cfg):
    open(f"ran-{cfg.a}", "w").write(os.environ["ADMIT_GPU_COUNT"])

sys.argv = ["notebook", "-m", "hydra/launcher=admit", "+a=1,2"]
main()
"""


class Kernel:
    def __init__(self, host):
        from jupyter_client import BlockingKernelClient, write_connection_file

        file, _ = write_connection_file(str(host.folder / "kernel.json"), key=b"test")
        words = sys.executable, "-m", "ipykernel_launcher", "-f", file
        self.process = host.spawn(*words, env={"IPYTHONDIR": host.folder / "ipython"})
        self.client = BlockingKernelClient(connection_file=file)
        self.client.load_connection_file()
        self.client.start_channels(hb=False)
        self.client.wait_for_ready(60)

    def run(self, cell):
        """Run a cell, and return what it printed."""
        messages = []
        reply = self.client.execute_interactive(cell, timeout=60, output_hook=messages.append)
        assert reply["content"]["status"] == "ok", reply["content"]
        contents = (message["content"] for message in messages)
        return "".join(content["text"] for content in contents if content.get("name") == "stdout")


@pytest.fixture
def kernel(host):
    kernel = Kernel(host)
    yield kernel
    kernel.client.stop_channels()


def leases(host):
    return [len(device["leases"]) for device in host.devices()]


def test_the_cell_can_be_run_twice_and_the_lease_ends_with_the_kernel(host, kernel):
    recipes.install(host, "Jupyter")
    (cell,) = recipes.blocks("Jupyter", "python")
    host.hold("neighbour", "--devices", 0)
    kernel.run(cell)
    kernel.run("from training import train; train('first', device)")
    host.finish("neighbour")
    until(lambda: leases(host) == [0, 1])
    kernel.run(cell)
    kernel.run("train('second', device)")
    assert host.running("first").uuids == host.running("second").uuids == [host.uuids[1]]
    assert leases(host) == [0, 1]
    private, public = listening(host)
    assert len(private) >= 5
    assert not public
    kernel.client.shutdown()
    assert kernel.process.ends() == 0, kernel.process.err
    assert leases(host) == [0, 0]


def test_a_cell_can_launch_a_hydra_multirun(host, kernel):
    assert "by pickle" in kernel.run(MULTIRUN)
    assert [path.read_text() for path in host.folder.glob("ran-*")] == ["1", "1"]
    assert leases(host) == [0, 0]


def test_a_client_here_runs_a_cell_on_a_server_there(login, host):
    import websocket

    (command,) = recipes.blocks("Jupyter", "sh")
    here = f"localhost:{(port := free_port())}"
    variables = {"JUPYTER_TOKEN": "test", "JUPYTER_RUNTIME_DIR": login.folder / "runtime"}
    line = f"exec {command.strip().replace('8888', str(port))} --allow-root"
    server = login.spawn("sh", "-c", line, env=variables).says("is running at")
    with urllib.request.urlopen(f"http://{here}/api/kernels?token=test", b"{}") as reply:
        channels = f"ws://{here}/api/kernels/{json.load(reply)['id']}/channels?token=test"
    cell = "import os; print(os.environ['ADMIT_HOST'], os.environ['ADMIT_GPU_UUIDS'])"
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "1", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    with contextlib.closing(websocket.create_connection(channels, 60)) as kernel:
        kernel.send(json.dumps(request | {"content": {"code": cell, "silent": False}}))
        printed = next(m for m in map(json.loads, kernel) if m["msg_type"] == "stream")
    assert printed["content"]["text"] == f"{host.name} {host.uuids[0]}\n"
    server.terminate()
    assert server.ends() == 0
    until(lambda: host.states() == ["free", "free"])
