"""Whom systemd ends at a logout, and whether it is stopping the host."""

import os

import pytest

from admit.batch.hosts import systemd


@pytest.mark.parametrize(
    ("user", "everyone", "only", "excluded", "is_killed"),
    [
        ("user1", True, [], [], True),
        ("user1", False, [], [], False),
        ("root", True, [], [], False),
        ("root", True, [], ["user1"], True),
        ("user1", False, ["user1"], [], True),
        ("user1", True, ["user2"], [], False),
        ("user1", True, ["user1"], ["user1"], False),
    ],
)
def test_the_rule_of_logind(user, everyone, only, excluded, is_killed):
    assert systemd.is_killed_at_logout(user, everyone, only, excluded) == is_killed


@pytest.fixture
def answers(tmp_path, monkeypatch):
    """Has a script give what one of systemd's programs is documented to."""

    def write(program, text):
        (tmp_path / program).write_text(f"#!/bin/sh\necho {text}\n")
        (tmp_path / program).chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("XDG_SESSION_ID", raising=False)
    return write


@pytest.mark.parametrize("lingers", ["yes", "no"])
def test_a_runner_beneath_the_users_systemd_needs_linger(answers, tmp_path, monkeypatch, lingers):
    (groups := tmp_path / "cgroup").write_text(f"0::/user@{os.geteuid()}.service/app.slice/a.scope")
    monkeypatch.setattr(systemd, "CONTROL_GROUPS", groups)
    answers("loginctl", f"Linger={lingers}")
    answers("systemd-run", "")
    warnings = []
    assert bool(systemd.way_out(warnings.append)) == (lingers == "yes") == (not warnings)


@pytest.mark.parametrize("state", ["running", "stopping"])
def test_systemd_tells_of_a_shutdown(answers, tmp_path, monkeypatch, state):
    monkeypatch.setattr(systemd, "SYSTEMD_IS_INIT", tmp_path)
    answers("systemctl", f"SystemState={state}")
    assert systemd.is_shutting_down() == (state == "stopping")
