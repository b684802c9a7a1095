import click

from admit.cli.options import open_machine, quiet_option, setting_options
from admit.util.declare import flag, option

_user_option = option("--user", "NAME", "For this user alone.")
_host_option = option("--host", "NAME", "For owners and guests: the host.")


def _complete_key(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    from admit.model.policy import STORED_FORM

    return [key for key in STORED_FORM if key.startswith(typed)]


@click.group(short_help="Show or change the pool's rules.", invoke_without_command=True)
@setting_options()
@click.pass_context
def policy(context: click.Context) -> None:
    """Show or change the rules of the pool. They live in Redis, and each host remembers them.

    Whoever first sets a rule in a pool with no admins becomes its admin.

    \b
    Keys:
      max_gpus       GPUs that one user may hold across the pool
      max_reserve    the longest reservation
      max_ahead      how far ahead anyone but an admin may book  [2d]
      idle_timeout   end leases that do no work for this long
      hold_after     after this wait, devices are kept for a request  [10m]
      half_life      how fast recent use fades; none orders by arrival  [1d]
      weight         a user's recent use is divided by this  [1]
      promote_after  a user's oldest request rises one priority in this time  [1d]
      default_time   the time limit of a job that gives none
      max_time       the longest time limit
      keep_history   how far back reports can go; lowering it deletes the rest  [none]
      admins         who may --force, drain, set policy and use --priority high, as root may
      owners         the users and @groups that a --host belongs to
      guests         what others may run there: preemptible or none  [preemptible]

    \b
    Examples:
      admit policy set admins "$USER"
      admit policy set max_gpus 4
      admit policy set max_gpus none --user ci
      admit policy set owners @vision --host node2
    """
    if not context.invoked_subcommand:
        context.invoke(show)


@policy.command()
@flag("--json as_json", "Print JSON; times are in seconds.")
@setting_options()
def show(as_json: bool) -> None:
    """Show each rule, the users who have their own, and everyone's recent use.

    With no Redis, these are this host's.
    """
    from admit.cli.render.watching import print_json
    from admit.views.recent_use import describe_recent_use, host_policy, pool_policy

    with open_machine() as machine:
        is_pool = machine.has_redis
        rules = pool_policy(machine) if is_pool else host_policy(machine, machine.folder.scan())
    uses = describe_recent_use(rules)
    if as_json:
        pool, users = rules.in_force(), {user: rules.in_force(user) for user in rules.users}
        owned = filter(lambda there: there.owners, map(rules.on, rules.hosts))
        hosts = {there.host: {"owners": there.owners, "guests": there.guests} for there in owned}
        more = {"admins": rules.admins, "users": users, "hosts": hosts, "recent_use": uses}
        print_json(lambda: pool | more, 0)
    else:
        from admit.cli.render import tables
        from admit.cli.render.policy import render_policy

        tables.show(lambda: render_policy(rules, uses, is_pool))


@policy.command("set")
@click.argument("key", shell_complete=_complete_key)
@click.argument("value", nargs=-1, required=True)
@_user_option
@_host_option
@flag("--force", "Shorten keep_history, which deletes what is older.")
@quiet_option
@setting_options()
def set_value(
    key: str, value: tuple[str, ...], user: str | None, host: str | None, force: bool, quiet: bool
) -> None:
    """Set a rule. The value `none` lifts a limit.

    \b
    Example:
      admit policy set idle_timeout 2h
    """
    _change(key, " ".join(value), user, host, quiet, force)


@policy.command()
@click.argument("key", shell_complete=_complete_key)
@_user_option
@_host_option
@quiet_option
@setting_options()
def unset(key: str, user: str | None, host: str | None, quiet: bool) -> None:
    """Return a rule to its default, or a user to the pool's rule.

    \b
    Example:
      admit policy unset max_gpus --user ci
    """
    _change(key, None, user, host, quiet)


def _change(
    key: str,
    value: str | None,
    user: str | None,
    host: str | None,
    quiet: bool,
    force: bool = False,
) -> None:
    from admit.manage.policy import change_policy, host_meant
    from admit.model.policy import parse_field

    parse_field(key, user, host)  # a wrong key is the first thing to mend
    with open_machine(quiet) as machine:
        host = None if host is None else host_meant(machine, host)
        outcome = change_policy(machine, key, value, user, force, host)
        if host:
            from admit.batch.hosts.booking import have_it_read_the_rules

            have_it_read_the_rules(machine, host)
        machine.say(outcome)
