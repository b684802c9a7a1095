"""`admit policy show` as tables."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from admit.cli.render.tables import cell, new_table
from admit.model.policy import Policy, show_value
from admit.views.recent_use import RecentUse

_NO_POOL = "With no Redis, only half_life can be changed: set ADMIT_HALF_LIFE."


def render_policy(rules: Policy, uses: Sequence[RecentUse], is_pool: bool) -> RenderableType:
    parts = [_rules(rules)] if is_pool else [_rules(rules), cell(_NO_POOL, "dim")]
    where = "in the pool" if is_pool else "on this host"
    if not uses:
        return Group(*parts, "", cell(f"No recent use {where}."))
    order = "the least goes first" if rules.half_life() else "the queue goes by arrival instead"
    return Group(*parts, "", cell(f"Recent use {where}; {order}:"), _uses(uses))


def _uses(uses: Sequence[RecentUse]) -> RenderableType:
    figures = "GPU-HOURS", "WEIGHT", "COUNTS AS"
    table = new_table("USER", *figures, right=figures, folding=("USER",))
    for use in uses:
        hours = use.gpu_seconds / 3600
        texts = f"{hours:.2f}", show_value("weight", use.weight), f"{hours / use.weight:.2f}"
        table.add_row(cell(use.user), *map(cell, texts))
    return table


def _rules(rules: Policy) -> RenderableType:
    table = new_table("KEY", "FOR", "VALUE", folding=("VALUE",))
    for key, number in rules.in_force().items():
        table.add_row(cell(key), cell("everyone", "dim"), cell(show_value(key, number)))
        for user in rules.users:
            if f"{key}:{user}" in rules.values:
                table.add_row(
                    cell(key), cell(user), cell(show_value(key, rules.in_force(user)[key]))
                )
    table.add_row(cell("admins"), cell(""), cell(", ".join(rules.admins) or "none"))
    return table
