"""Nothing is missing from the manual, and its links lead somewhere."""

import dataclasses
import inspect
import re

import click
import pytest

import admit
from admit.batch.commands.status import JobStatus
from admit.cli.main import cli
from admit.model.claim import ENDINGS
from admit.model.history import AuditEvent
from admit.model.policy import STORED_FORM
from admit.settings import PARSERS
from admit.views import report, schema
from support import ROOT
from support.manual import PAGES, text_of

REFERENCE = text_of("docs/jobs/reference.md")


def missing(names, text):
    quoted = " ".join(re.findall(r"`([^`\n]+)`", text))
    return [name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", quoted)]


def commands(command=cli, path="admit"):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def keys_of(*kinds):
    return [field.name for kind in kinds for field in dataclasses.fields(kind)]


@pytest.mark.parametrize(("path", "command"), list(commands()), ids=str)
def test_every_command_and_flag(path, command):
    table, _, for_all = REFERENCE.partition("## Request options")
    own = [line for line in table.splitlines() if f"`{path}" in line or not line.startswith("|")]
    for_sweeps = text_of("docs/jobs/sweep-reference.md") if path == "admit sweep" else ""
    text = "\n".join([*own, for_all, for_sweeps])
    flags = [flag for option in command.params for flag in option.opts if flag.startswith("-")]
    assert missing([path, *flags], text) == []


def test_every_setting_and_json_key():
    assert missing([*PARSERS, *(f"ADMIT_{key.upper()}" for key in PARSERS)], REFERENCE) == []
    kinds = filter(dataclasses.is_dataclass, vars(schema).values())
    assert missing(keys_of(*kinds), REFERENCE) == []
    assert missing(keys_of(JobStatus), REFERENCE) == []
    assert missing(STORED_FORM, text_of("docs/lab/rules.md")) == []
    names = [*ENDINGS, *keys_of(report.Report, report.Row, AuditEvent)]
    assert missing(names, text_of("docs/lab/reports.md")) == []


def test_every_name_of_the_library():
    assert missing(admit.__all__, text_of("docs/jobs/library.md")) == []
    keywords = set(inspect.signature(admit.acquire).parameters)
    options = {
        option.name for option in dict(commands())["admit run"].params if option.expose_value
    }
    assert keywords ^ options == {
        "set_env",
        "no_wait",
        "command",
        "reservation",
        "on",
        "live",
        "port",
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = text_of("README.md")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_guide_needs_no_word_for_admits_insides():
    insides = "claim|waiter|spool|part|runner|supervisor|holder|stand-in|keeper"
    assert re.findall(rf"\b(?:{insides})s?\b", text_of("docs/jobs/guide.md"), re.IGNORECASE) == []
