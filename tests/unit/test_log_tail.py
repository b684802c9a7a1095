from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from admit.batch.commands import logs, tail


def last(path, count):
    with path.open("rb", buffering=0) as log:
        found = tail.last_lines(log, count)
        assert log.tell() == path.stat().st_size
        return found


@pytest.mark.parametrize(
    ("text", "count", "expected"),
    [
        (b"", 3, b""),
        (b"a\nb\n", 0, b""),
        (b"a\nb\nc\n", 2, b"b\nc\n"),
        (b"a\nb\nc", 2, b"b\nc"),
        (b"a\n\n\n", 2, b"\n\n"),
        (b"a\r\nb\r\n", 9, b"a\r\nb\r\n"),
        (b"epoch 1\n\r1%\r50%\r100%\nError\n", 3, b"epoch 1\n100%\nError\n"),
        (b"a\n1%\r2%\r", 1, b"2%\r"),
        (b"\xff\x00\n", 1, b"\xff\x00\n"),
    ],
)
def test_the_last_lines_are_those_that_a_terminal_would_show(tmp_path, text, count, expected):
    (path := tmp_path / "log").write_bytes(text)
    assert last(path, count) == (expected, False)


@given(st.text("ab\r\n", max_size=40), st.integers(1, 8), st.integers(1, 5))
def test_where_a_block_ends_makes_no_difference(tmp_path_factory, text, count, block):
    (path := tmp_path_factory.getbasetemp() / "tail.log").write_bytes(text.encode())
    in_one_block = last(path, count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tail, "_BLOCK_BYTES", block)
        assert last(path, count) == in_one_block


def test_a_line_of_gigabytes_is_not_read_to_its_beginning(tmp_path):
    with (path := tmp_path / "log").open("wb") as log:
        log.seek(8 << 30)
        log.write(b"\r99%\r100%\nError\n")
    assert last(path, 1) == (b"Error\n", False)
    assert last(path, 10) == (b"100%\nError\n", True)


@pytest.mark.parametrize(("next_hosts", "rest"), [(b"a\n", b"c\n"), (b"x\n", None)])
def test_after_a_tail_the_next_hosts_log_goes_on_only_if_it_is_the_same(tmp_path, next_hosts, rest):
    (path := tmp_path / "log").write_bytes(b"a\n" * 9000)
    job = SimpleNamespace(log=str(path), ended_at=1.0)
    with logs.open_log(job, logs.Wanted(), logs.Shown()) as log:
        shown = logs.read_tail(log, logs.Wanted(tail=1)).shown
    path.write_bytes(whole := next_hosts * 9000 + b"c\n")
    with logs.open_log(job, logs.Wanted(), shown) as log:
        assert log.read() == (rest or whole)
