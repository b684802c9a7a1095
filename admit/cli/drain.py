from admit.cli.options import command, open_machine, quiet_option
from admit.util.declare import option, repeatable, together

target_options = together(
    repeatable("--devices", "LIST", "By nvidia-smi index or UUID: 0,2-3.  [the whole host]"),
    option("--host", "NAME", "Another machine of the pool.  [this one]"),
    option("--reason", "TEXT", "Why; others see it, and it is recorded."),
    quiet_option,
)


@command("Take devices or a host out of service.")
@option("--begin", "WHEN", "From then: 'fri 09:00'. Until then, only what is gone in time starts.")
@option("--until", "WHEN", "Back in service then: 17:00, or +4h.")
@target_options
def drain(
    begin: str | None,
    until: str | None,
    devices: tuple[str, ...],
    host: str | None,
    reason: str | None,
    quiet: bool,
) -> None:
    """Take devices or a whole host out of service. Running jobs finish, and no new one starts.

    \b
    Examples:
      admit drain --devices 3 --reason "fan failing"
      admit drain --host gpu2 --begin 'fri 09:00' --until 17:00 --reason "driver upgrade"
    """
    from admit.manage.drain_commands import Target, take_out, take_out_for

    with open_machine(quiet) as machine:
        target = Target.parse(machine, host, devices, reason)
        if begin is None and until is None:
            take_out(machine, target)
        else:
            take_out_for(machine, target, begin, until)
