from admit.cli.options import command, open_machine
from admit.util.declare import flag
from admit.util.speech import say


@command("Let this host's users into the pool, by `admit join`.")
@flag("--withdraw", "Take your invitation away, and have `admit setup` make no other here.")
def invite(withdraw: bool) -> None:
    """Publish your redis_url, namespace and hosts to every account on this host.

    They can then read the pool's password, and `admit join` puts it in their config file.
    `admit setup --user` does this on a lab's hosts. It is for the pool's admins.

    \b
    Examples:
      admit invite
      admit invite --withdraw
    """
    from admit.manage import inviting

    settings = open_machine().settings
    if not withdraw:
        say(inviting.publish(settings))
    elif inviting.withdraw(settings):
        say(
            "withdrew your invitation from this host; whoever has joined stays in the pool "
            "until `admit server --new-password`"
        )
    else:
        say("you have no invitation on this host, and `admit setup` will make none")
