"""Taking the recipes out of the manual."""

import re
import shutil
from pathlib import Path

from support import ROOT


def install(host, heading):
    """Write a recipe's files into the host's folder, and return its shell commands."""
    page = (ROOT / "docs/recipes.md").read_text()
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    (script, name), *_ = re.findall(r"```python\n(# (\S+)\n.*?)```", section, re.S)
    (host.folder / name).write_text(script)
    (host.folder / "config.yaml").write_text("lr: 0.1\n")
    shutil.copy(Path(__file__).with_name("training.py"), host.folder)
    return re.search(r"```sh\n(.*?)```", section, re.S)[1]
