"""The controller and its checks.

Every `reach run` and `reach worker` builds these, so each imports what it works with only when it runs.
"""

import asyncio
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reach_agent_inspection.checks import Check, Checks, Search, ShortlistCheck
from reach_agent_inspection.report import Report
from reach_agent_inspection.settings import InspectionSettings
from reach_agent_inspection.tickets import Finding, Neighbour, Shortlist, Ticket
from reach_core import Agent, Config, Context, Failure, agent

if TYPE_CHECKING:
    from reach_agent_inspection.history import History
    from reach_agent_inspection.sensitive import Scanner
    from reach_agent_inspection.wording import Wording

REPORT_BYTES_PER_TICKET = 640

# These checks are bound by the processor: more threads would only starve the worker's event loop.
_BY_RULE: dict[str, Any] = {"concurrency": 2, "retries": 1, "on_exhausted": "fail"}


def build_agents(config: Config) -> list[Agent[Any, Any]]:
    settings = config.section("inspection", InspectionSettings)
    has_history = settings.history is not None

    @cache
    def scanner() -> "Scanner":
        from reach_agent_inspection.sensitive import Scanner

        return Scanner(settings.sensitive)

    prompts = settings.model_prompts
    shortlist_prompt = prompts.pop("similar", None)
    checks = Checks(
        by_rule=_ticket_checks(settings, scanner),
        by_model=[_model_check(name, prompt, scanner) for name, prompt in prompts.items()],
        similar=_similar_check(scanner, has_history),
        shortlist=_shortlist_check(shortlist_prompt, scanner, has_history) if shortlist_prompt else None,
    )
    return [_controller(config, settings, checks), *checks.agents]


def _controller(config: Config, settings: InspectionSettings, checks: Checks) -> Agent[list[Ticket], Report]:
    most = config.limits.payload_bytes // REPORT_BYTES_PER_TICKET

    def read(path: Path) -> list[Ticket]:
        from reach_agent_inspection.reading import read_tickets

        return read_tickets(path, settings, most=most, say=partial(print, file=sys.stderr))

    @agent(reader=read)
    async def inspect(ctx: Context, tickets: list[Ticket]) -> Report:
        """Check tickets before they enter a knowledge base, and write one report."""
        from reach_agent_inspection.assembly import assemble

        if len(tickets) > most:
            raise Failure(
                f"{len(tickets):,} tickets are more than the {most:,} that fit one report;"
                " split the file, or raise limits.payload_bytes"
            )
        answers, nearest = await checks.run(ctx, tickets, settings.similar.threshold)
        report = assemble(tickets, answers, nearest)
        if settings.export:
            from reach_agent_inspection.export import export

            # With a key, a worker that takes the call over recognises the step even if its own folder is another.
            name = str(settings.export.expanduser()).replace("{task}", ctx.task_id)
            await ctx.step(export, report, config.root / name, key="export")
        return report

    return inspect


def _ticket_checks(settings: InspectionSettings, scanner: Callable[[], "Scanner"]) -> list[Check]:
    @agent(name="inspect.title", **_BY_RULE)
    def title(tickets: list[Ticket]) -> list[list[Finding]]:
        """Check that each ticket's title is well formed."""
        from reach_agent_inspection.form import check_title

        return [list(check_title(ticket, settings.title)) for ticket in tickets]

    @agent(name="inspect.body", **_BY_RULE)
    def body(tickets: list[Ticket]) -> list[list[Finding]]:
        """Check that each ticket's body is complete."""
        from reach_agent_inspection.form import check_body

        return [list(check_body(ticket, settings.body)) for ticket in tickets]

    @agent(name="inspect.sensitive", **_BY_RULE)
    def sensitive(tickets: list[Ticket]) -> list[list[Finding]]:
        """Check that no sensitive word or secret appears in a ticket."""
        return [list(scanner().check(ticket)) for ticket in tickets]

    return [title, body, sensitive]


def _similar_check(scanner: Callable[[], "Scanner"], has_history: bool) -> Search:
    def to_remember(tickets: list[Ticket]) -> list[Ticket]:
        from reach_agent_inspection.order import chronological

        return scanner().redact([tickets[each] for each in chronological(tickets)])

    def search(tickets: list[Ticket], known: "dict[str, Wording] | None") -> list[list[Neighbour]]:
        from reach_agent_inspection.similarity import find_nearest

        return find_nearest(tickets, known=known)

    @agent(name="inspect.similar", **_BY_RULE)
    async def similar(ctx: Context, tickets: list[Ticket]) -> list[list[Neighbour]]:
        """Find each ticket's nearest earlier ones, among these or in the history."""
        # None of this is a step: it is safe to repeat, and a record of `known` would be as large as the history.
        known = None
        if has_history:
            known = await _history(ctx).remember(await asyncio.to_thread(to_remember, tickets), ctx.task_id)
        return await asyncio.to_thread(search, tickets, known)

    return similar


def _model_check(name: str, prompt: str, scanner: Callable[[], "Scanner"]) -> Check:
    @agent(name=f"inspect.model.{name}", description=prompt, tags=["inspection"], on_exhausted="fail")
    async def by_model(ctx: Context, tickets: list[Ticket]) -> list[list[Finding]]:
        from reach_agent_inspection.judging import judge

        return [await judge(ctx, name, prompt, ticket) for ticket in scanner().redact(tickets)]

    return by_model


def _shortlist_check(prompt: str, scanner: Callable[[], "Scanner"], has_history: bool) -> ShortlistCheck:
    @agent(name="inspect.model.similar", description=prompt, tags=["inspection"], on_exhausted="fail")
    async def by_model(ctx: Context, shortlist: Shortlist) -> list[Finding]:
        from reach_agent_inspection.judging import judge_shortlist

        async def recall(ids: list[str]) -> list[Ticket]:
            return await _history(ctx).recall(ids)

        remembered: list[Ticket] = []
        if has_history and shortlist.remembered:
            remembered = await ctx.step(recall, shortlist.remembered, key="recall")
        ticket, *earlier = scanner().redact([shortlist.ticket, *shortlist.earlier, *remembered])
        return await judge_shortlist(ctx, prompt, ticket, earlier)

    return by_model


def _history(ctx: Context) -> "History":
    from reach_agent_inspection.history import History
    from reach_core.extend import service

    return service(ctx, History)
