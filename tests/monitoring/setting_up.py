"""A machine on which `admit setup` can't reach the real systemd, and listens only on loopback."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from support import free_port

SYSTEMCTL = Path(__file__).with_name("systemctl.py")


def write_program(host, name, script):
    path = host.folder / "bin" / name
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def prepare(host, ssh_config=""):
    """Its `loginctl` notes what it is asked, and its SSH knows only `ssh_config`."""
    (host.folder / "bin").mkdir()
    write_program(host, "systemctl", f'exec {shlex.join([sys.executable, str(SYSTEMCTL)])} "$@"')
    write_program(host, "loginctl", f'echo "$@" >>{host.folder}/loginctl.log')
    (host.folder / "ssh_config").write_text(ssh_config)
    host.env["ADMIT_SSH"] = f"ssh -F {host.folder}/ssh_config"
    for name in ("redis-server", "prometheus", "prometheus-alertmanager"):
        (host.folder / "bin" / name).symlink_to(shutil.which(name))
    host.env["PATH"] = f"{host.folder}/bin:{os.defpath}"  # with no Grafana
    del host.env["ADMIT_REDIS_URL"]  # the config file decides
    return host


def stop_units(host):
    for pid_file in host.folder.glob("*.service.pid"):
        command = [host.folder / "bin/systemctl", "--user", "stop", pid_file.stem]
        subprocess.run(command, env=host.env, check=True)


def free_addresses(*services):
    return {service: f"127.0.0.1:{free_port()}" for service in services}


def listen_flags(addresses):
    return [f"--listen={service}={address}" for service, address in addresses.items()]
