from admit.cli.drain import target_options
from admit.cli.options import command, open_machine


@command("Put drained devices back into service.")
@target_options
def undrain(devices: tuple[str, ...], host: str | None, reason: str | None, quiet: bool) -> None:
    """Put devices back into service, after `admit drain` or a critical XID.

    With no --devices, every drain that is in force on the host ends. If none is, those that are to
    come are called off.

    \b
    Examples:
      admit undrain --devices 3
      admit undrain --host gpu2
    """
    from admit.manage.drain_commands import Target, put_back

    with open_machine(quiet) as machine:
        put_back(machine, Target.parse(machine, host, devices, reason))
