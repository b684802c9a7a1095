"""A stand-in for `systemctl --user`, which really runs a unit's ExecStart with its Environment.

As under systemd, a service gets none of the caller's settings.
"""

import os
import re
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

_, user, verb, *rest = sys.argv
assert user == "--user"
if verb == "daemon-reload":
    sys.exit()
if verb == "show-environment":
    print(f"XDG_CONFIG_HOME={os.environ['TEST_HOST']}/config")
    sys.exit()
home = Path(os.environ["TEST_HOST"])
text = Path(home, "config/systemd/user", rest[-1]).read_text()
pid_file = home / f"{rest[-1]}.pid"


def words(setting):
    lines = re.findall(rf"^{setting}=(.*)", text.replace("%%", "%"), re.M)
    return [word for line in lines for word in shlex.split(line)]


def running(wait=0):
    """The service's process id, unless it ends within `wait` seconds."""
    try:
        pid = int(pid_file.read_text())
        return None if select.select([os.pidfd_open(pid)], [], [], wait)[0] else pid
    except (FileNotFoundError, ProcessLookupError):
        return None


if verb == "start":
    variables = {"PATH": os.defpath, "HOME": str(home), "TEST_HOST": str(home)}
    variables |= dict(word.split("=", 1) for word in words("Environment"))
    command = [word.replace("$$", "$") for word in words("ExecStart")]
    with open(home / f"{rest[-1]}.log", "a") as log:
        process = subprocess.Popen(command, env=variables, cwd=home, stdout=log, stderr=log)
    pid_file.write_text(str(process.pid))
elif verb == "stop":
    if pid := running():
        os.kill(pid, signal.SIGTERM)
        assert not running(wait=60)
    pid_file.unlink(missing_ok=True)
else:
    assert [verb, *rest[:2]] == ["show", "-p", "ActiveState"]
    print("ActiveState=active" if running() else "ActiveState=failed")
