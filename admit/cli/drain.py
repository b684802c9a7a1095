from admit.cli.options import command, open_machine, quiet_option
from admit.util.declare import option, repeatable, together

target_options = together(
    repeatable("--devices", "LIST", "By nvidia-smi index or UUID: 0,2-3.  [the whole host]"),
    option("--host", "NAME", "Another machine of the pool.  [this one]"),
    option("--reason", "TEXT", "Why; others see it, and it is recorded."),
    quiet_option,
)


@command("Take devices or a host out of service.")
@target_options
def drain(devices: tuple[str, ...], host: str | None, reason: str | None, quiet: bool) -> None:
    """Take devices or a whole host out of service. Running jobs finish, and no new one starts.

    \b
    Examples:
      admit drain --devices 3 --reason "fan failing"
      admit drain --host gpu2 --reason "driver upgrade on Friday"
    """
    from admit.manage.drain_commands import Target, take_out

    with open_machine(quiet) as machine:
        take_out(machine, Target.parse(machine, host, devices, reason))
