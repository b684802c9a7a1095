"""The manual's pages, as the tests read them."""

import re

from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]


def text_of(page):
    return (ROOT / page).read_text()


def examples(page):
    """Each (language, code) that can be run. Other blocks are fenced as `bash` or `python3`."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)
