"""`reach forget-tickets`."""

import click

from reach_agent_inspection.history import History
from reach_agent_inspection.settings import InspectionSettings
from reach_core import ConfigError
from reach_core.cli import asynchronous, open_reach


@click.command()
@click.confirmation_option(prompt="Delete every ticket that the inspection remembers?")
@asynchronous
async def forget_tickets() -> None:
    """Delete the history that [inspection] history names from the store."""
    async with open_reach() as reach:
        if not (name := reach.config.section("inspection", InspectionSettings).history):
            raise ConfigError("[inspection] history is not set, so there is no history to delete")
        await History(name, reach).forget()
