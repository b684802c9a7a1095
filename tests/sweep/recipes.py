"""Taking the recipes out of the manual."""

import re
import shutil
from pathlib import Path

from support import ROOT


def blocks(heading, language):
    """The code in one language that stands under a heading."""
    page = (ROOT / "docs/jobs/recipes.md").read_text()
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.S)


def install(host, heading):
    """Write a recipe's files into the host's folder, and return its shell commands."""
    for script in blocks(heading, "python"):
        if named := re.match(r"# (\S+)\n", script):
            (host.folder / named[1]).write_text(script)
    (host.folder / "config.yaml").write_text("lr: 0.1\n")
    shutil.copy(Path(__file__).with_name("training.py"), host.folder)
    return "".join(blocks(heading, "sh"))
