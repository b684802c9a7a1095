"""`--help` puts what most people need first."""

import pytest
from click.testing import CliRunner

from admit.cli.main import COMMANDS, cli


@pytest.mark.parametrize("command", ["run", "submit", "sweep", "reserve"])
def test_the_common_options_come_first_and_the_rare_ones_apart(command):
    text = CliRunner().invoke(cli, [command, "--help"]).output.partition("\nOptions:")[2]
    common, _, rare = text.partition("Less common options:")
    assert "--min-mem SIZE" in common
    assert "--kill-after TIME" in rare
    for option in cli.get_command(None, command).params:
        if not getattr(option, "hidden", True):
            assert option.opts[0] in text


def test_the_commands_come_before_the_settings_and_an_admins_apart():
    text = CliRunner().invoke(cli, ["--help"]).output
    marks = "\n  submit ", "Commands for running a lab:", "\n  drain ", "--redis-url"
    assert sorted(marks, key=text.index) == list(marks)
    assert all(f"\n  {name} " in text for name in COMMANDS)
