"""`admit policy show` as a table."""

from rich.console import RenderableType

from admit.cli.render.tables import cell, new_table
from admit.model.policy import Policy, show_value


def render_policy(rules: Policy) -> RenderableType:
    table = new_table("KEY", "FOR", "VALUE", folding=("VALUE",))
    for key, number in rules.in_force().items():
        table.add_row(cell(key), cell("everyone", "dim"), cell(show_value(key, number)))
        for user in rules.users:
            if f"{key}:{user}" in rules.values:
                table.add_row(
                    cell(key), cell(user), cell(show_value(key, rules.in_force(user)[key]))
                )
    table.add_row(cell("admins"), cell(""), cell(", ".join(rules.admins) or "anyone"))
    return table
