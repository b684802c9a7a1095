"""Logging in to many hosts at once, with the real ssh and a server that never answers."""

import contextlib
import math
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from admit.batch.hosts import logins, ssh
from admit.model.job import MAX_HOSTS
from admit.settings import Settings


@pytest.mark.parametrize(
    ("route", "at_once"),
    [("", MAX_HOSTS), ("ProxyJump gateway", logins.MOST_AT_A_GATEWAY)],
    ids=["direct", "gateway"],
)
def test_all_hosts_are_called_at_once_but_a_gateway_is_not_crowded(
    tmp_path, monkeypatch, route, at_once
):
    monkeypatch.setattr(logins, "_TURN_SECONDS", 600)
    monkeypatch.setattr(ssh, "_turns", logins.Turns())
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server.settimeout(60)
        (config := tmp_path / "config").write_text(
            f"Host node*\n{route}\nHost *\nHostName 127.0.0.1\nPort {server.getsockname()[1]}\n"
        )
        settings = Settings(ssh=f"ssh -F {config}")
        assert logins.is_direct(settings.ssh.split(), "node1") == (not route)
        calls = [ssh.Call(settings, f"node{n}", connect_seconds=600) for n in range(MAX_HOSTS)]
        pool = stack.enter_context(ThreadPoolExecutor(1))
        failures = pool.submit(ssh.failures, lambda call: call.ask("revive"), calls)
        for call in calls:
            stack.callback(call.hang_up)
        accepted = [stack.enter_context(server.accept()[0]) for _ in range(at_once)]
        assert sum(call._is_connected for call in calls) == at_once
        if route:
            accepted[0].sendall(b"SSH-0.1-junk\r\n")  # that login fails, and so gives up its turn
            accepted[0].shutdown(socket.SHUT_WR)
            stack.enter_context(server.accept()[0])
    assert len(failures.result()) == MAX_HOSTS
    for call in calls:
        call.close()


def test_hosts_that_are_down_behind_a_gateway_keep_their_turns_only_for_a_moment():
    turns = logins.Turns()
    assert [turns.take(login, 0) for login in range(9)] == [True] * 8 + [False]
    turns.give_up(0)
    assert [turns.take(login, 1) for login in (8, 9)] == [True, False]
    assert [turns.take(login, 2.5) for login in range(9, 17)] == [True] * 7 + [False]


@pytest.mark.parametrize(
    ("agreed_at", "called_at", "deadline"),
    [
        ([0.5] * 7, 0, math.inf),
        ([0.5] * 8, 0, 3.5),
        ([0.5] * 8 + [3], 0, 6),
        ([1] * 7 + [10, 12], 0, 22),
        ([0.5] * 8, 20, 23),
    ],
    ids=["too few", "quick", "still answering", "all slow", "called late"],
)
def test_once_enough_hosts_have_agreed_the_rest_get_as_long_again(agreed_at, called_at, deadline):
    roll_call = logins.RollCall(clock=iter([0, *agreed_at]).__next__)
    for _ in agreed_at:
        roll_call.note_agreement()
    assert roll_call.deadline(called_at) == deadline
