"""`reach new`."""

import click

from reach_scaffold.names import choose_names
from reach_scaffold.package import KINDS, write_package


@click.command()
@click.argument("kind", type=click.Choice(KINDS, case_sensitive=False))
@click.argument("name")
def new(kind: str, name: str) -> None:
    """Write the plugin package reach-KIND-NAME in the current folder, and print its path.

    It has an entry point, working code, a passing test and a README. Nothing is ever overwritten.
    """
    names = choose_names(kind, name)
    folder = write_package(names)
    click.echo(folder)
    use = f'reach run {names.name} "Some text."' if kind == "agent" else f"# see {folder}/README.md for its reach.toml"
    steps = [f'pip install -e "./{folder}[test]"', f"pytest {folder}", use]
    click.echo("\n  ".join(["Next, in the environment that has `reach`:", *steps]), err=True)
