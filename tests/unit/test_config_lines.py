"""Changing a config file loses nothing of its owner's."""

import pytest

from admit.util.config_lines import set_values
from admit.util.files import read_toml


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", 'hosts = "a"\n'),
        ('# mine\nttl = "1m"', '# mine\nttl = "1m"\nhosts = "a"\n'),
        ('hosts = "a"  # as it is\n', 'hosts = "a"  # as it is\n'),
        ('\ufeff"Hosts" = "b"\r\nttl = 5\r\n', '# "Hosts" = "b"\nttl = 5\nhosts = "a"\n'),
        (
            'hosts = [\n "b", # ]\n "c",\n]\n',
            '# hosts = [\n#  "b", # ]\n#  "c",\n# ]\nhosts = "a"\n',
        ),
        ('on_end = """\nhosts = 1\n[x]\n"""\n', 'on_end = """\nhosts = 1\n[x]\n"""\nhosts = "a"\n'),
        ("ttl = 5\n[later]\nkey = 1\n", 'ttl = 5\nhosts = "a"\n[later]\nkey = 1\n'),
    ],
)
def test_one_setting_changes_and_the_rest_stays(tmp_path, before, after):
    (path := tmp_path / "config.toml").write_bytes(before.encode())
    set_values(path, {"hosts": "a"})
    assert path.read_text() == after
    assert read_toml(path)["hosts"] == "a"
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_forgotten_value_leaves_no_comment_and_a_link_stays_a_link(tmp_path):
    (tmp_path / "dotfile").write_text('redis_url = "old"\nhosts = "b"\n')
    (path := tmp_path / "config.toml").symlink_to("dotfile")
    assert not set_values(path, {"redis_url": "new"}, forget=["redis_url"])
    assert set_values(path, {"hosts": None})
    assert (tmp_path / "dotfile").read_text() == '# hosts = "b"\nredis_url = "new"\n'
