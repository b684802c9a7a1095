"""Run this file to make status.svg from what `admit status --all` prints in the demo."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from admit.demo.lab import Lab
from admit.demo.sandbox import Sandbox

COLUMNS = 104
WANTED = ("notebook.*stale", "orphaned", "over its share", "WAITING", "(?s)14G.*14G", " 6G.*eval")
WANTED += ("more like it", "runner has been silent", "1 kept")
# Rich's own template fetches a font from the web.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px "DejaVu Sans Mono", Menlo, Consolas, monospace }}
.{unique_id}-title {{ font: bold 18px sans-serif }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def busy_status(lab: Lab) -> Text:
    """The first status that shows everything in WANTED."""
    command = [lab.wrapper("node1"), "status", "--all"]
    terminal = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS)}
    terminal.pop("NO_COLOR", None)
    for _ in range(90):
        time.sleep(1)
        lab.advance()
        status = Text.from_ansi(subprocess.check_output(command, env=terminal, text=True).rstrip())
        if all(re.search(pattern, status.plain) for pattern in WANTED):
            return status
    raise SystemExit(f"the demo never showed all of {WANTED}; it ended with:\n{status.plain}")


with contextlib.closing(Sandbox()) as sandbox:
    lab = Lab(sandbox)
    lab.start()
    console = Console(record=True, width=COLUMNS)
    console.print(busy_status(lab))
picture = console.export_svg(
    title="admit status --all", theme=MONOKAI, code_format=TEMPLATE, unique_id="admit"
)
Path(__file__).with_name("status.svg").write_text(picture, encoding="utf-8")
