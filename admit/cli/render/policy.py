"""`admit policy show` as tables."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from admit.cli.render.columns import Columns
from admit.cli.render.tables import line
from admit.model.policy import Policy, show_value
from admit.views.recent_use import RecentUse

_NO_POOL = "With no Redis, only half_life can be changed: set ADMIT_HALF_LIFE."


def render_policy(rules: Policy, uses: Sequence[RecentUse], is_pool: bool) -> RenderableType:
    parts = [_rules(rules)] if is_pool else [_rules(rules), line(_NO_POOL, "dim")]
    where = "in the pool" if is_pool else "on this host"
    if not uses:
        return Group(*parts, "", line(f"No recent use {where}."))
    order = "the least goes first" if rules.half_life() else "the queue goes by arrival instead"
    return Group(*parts, "", line(f"Recent use {where}; {order}:"), _uses(uses))


def _uses(uses: Sequence[RecentUse]) -> RenderableType:
    table = Columns("USER", "GPU-HOURS", "WEIGHT", "COUNTS AS", right=("GPU-HOURS", "WEIGHT"))
    for use in uses:
        hours, weight = use.gpu_seconds / 3600, show_value("weight", use.weight)
        table.add_plain(use.user, f"{hours:.2f}", weight, f"{hours / use.weight:9.2f}")
    return table


def _rules(rules: Policy) -> RenderableType:
    table = Columns("KEY", "FOR", "VALUE")
    for key, number in rules.in_force().items():
        table.add([(key, ""), ("everyone", "dim")], [[(show_value(key, number), "")]])
        for user in rules.users:
            if f"{key}:{user}" in rules.values:
                table.add_plain(key, user, show_value(key, rules.in_force(user)[key]))
    table.add_plain("admins", "", ", ".join(rules.admins) or "none")
    for there in map(rules.on, rules.hosts):
        if there.guests:
            table.add_plain("owners", there.host, ", ".join(there.owners))
            table.add_plain("guests", there.host, there.guests)
    return table
