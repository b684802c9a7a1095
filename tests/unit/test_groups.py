import pytest

from admit.model.policy import Policy
from admit.views.groups import choose_group, group_of, owning_groups

NAMES = {27: "sudo", 100: "users", 1001: "user1", 2001: "vision", 2002: "speech"}


@pytest.mark.parametrize(
    ("gids", "owning", "group"),
    [
        ([2001, 2002], (), "vision"),
        ([1001, 27, 2001], (), "vision"),
        ([100, 2001, 2002], (), "speech+vision"),
        ([2001, 2002], ("speech",), "speech"),
        ([1001, 27], (), ""),
    ],
)
def test_a_users_group_from_their_primary_and_the_others(gids, owning, group):
    assert choose_group("user1", gids[0], {gid: NAMES[gid] for gid in gids}, owning) == group


def test_this_hosts_accounts():
    owning = owning_groups(Policy({"owners@node2": "user1,@root", "admins": "@odd"}))
    assert owning == {"root"}
    assert [group_of(user, owning) for user in ("root", "no such\0user")] == ["root", ""]
