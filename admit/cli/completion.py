import click
from click.shell_completion import get_completion_class


@click.command(short_help="Print the script for shell completion.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete admit's commands, options and ids.

    \b
    Examples:
      eval "$(admit completion bash)"     in ~/.bashrc
      eval "$(admit completion zsh)"      in ~/.zshrc
      admit completion fish | source      in ~/.config/fish/config.fish
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "admit", "_ADMIT_COMPLETE").source())
