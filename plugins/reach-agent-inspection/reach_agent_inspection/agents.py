"""The controller and its checks.

Every `reach run` and `reach worker` builds these, so each imports what it works with only when it runs.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reach_agent_inspection.report import Report
from reach_agent_inspection.settings import InspectionSettings
from reach_agent_inspection.tickets import Finding, Ticket
from reach_core import Agent, CallFailed, Config, Context, Failure, agent

if TYPE_CHECKING:
    from reach_agent_inspection.assembly import Answer
    from reach_agent_inspection.sensitive import Scanner

Check = Agent[list[Ticket], list[list[Finding]]]

BATCH = 100
REPORT_BYTES_PER_TICKET = 640

# These checks are bound by the processor: more threads would only starve the worker's event loop.
_BY_RULE: dict[str, Any] = {"concurrency": 2, "retries": 1, "on_exhausted": "fail"}


def build_agents(config: Config) -> list[Agent[Any, Any]]:
    settings = config.section("inspection", InspectionSettings)
    history = config.root / settings.history.expanduser() if settings.history else None

    @cache
    def scanner() -> "Scanner":
        from reach_agent_inspection.sensitive import Scanner

        return Scanner(settings.sensitive)

    checks = [
        *((check, BATCH) for check in _ticket_checks(settings, scanner)),
        (_similar_check(settings, scanner, history), None),
        *((_model_check(name, prompt, scanner), 1) for name, prompt in settings.model_prompts.items()),
    ]
    return [_controller(config, settings, checks), *(check for check, _ in checks)]


def _controller(
    config: Config, settings: InspectionSettings, checks: list[tuple[Check, int | None]]
) -> Agent[list[Ticket], Report]:
    """`checks` pairs each check with the number of tickets in one of its calls; `None` is all of them."""
    most = config.limits.payload_bytes // REPORT_BYTES_PER_TICKET

    def read(path: Path) -> list[Ticket]:
        from reach_agent_inspection.reading import read_tickets

        return read_tickets(path, settings)

    @agent(reader=read)
    async def inspect(ctx: Context, tickets: list[Ticket]) -> Report:
        """Check tickets before they enter a knowledge base, and write one report."""
        from reach_agent_inspection.assembly import assemble

        if len(tickets) > most:
            raise Failure(
                f"{len(tickets):,} tickets are more than the {most:,} that fit one report;"
                " split the file, or raise limits.payload_bytes"
            )
        calls = [
            (check, tickets[start : start + (size or most)])
            for check, size in checks
            for start in range(0, len(tickets), size or most)
        ]
        results = await ctx.gather(*(ctx.call(check, batch) for check, batch in calls), return_exceptions=True)
        answers: dict[str, list[Answer]] = {_short_name(check): [] for check, _ in checks}
        for (check, batch), result in zip(calls, results, strict=True):
            answers[_short_name(check)] += [_why(result)] * len(batch) if isinstance(result, Exception) else result
        return assemble(tickets, answers)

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


def _similar_check(settings: InspectionSettings, scanner: Callable[[], "Scanner"], history: Path | None) -> Check:
    @agent(name="inspect.similar", **_BY_RULE)
    def similar(tickets: list[Ticket]) -> list[list[Finding]]:
        """Check that no earlier ticket is similar, among these or in the history."""
        from reach_agent_inspection.history import remember
        from reach_agent_inspection.similarity import chronological, find_similar

        known = []
        if history:
            known = remember(history, scanner().redact([tickets[each] for each in chronological(tickets)]))
        return find_similar(tickets, settings.similar.threshold, known=known)

    return similar


def _model_check(name: str, prompt: str, scanner: Callable[[], "Scanner"]) -> Check:
    @agent(name=f"inspect.model.{name}", description=prompt, tags=["inspection"], on_exhausted="fail")
    async def by_model(ctx: Context, tickets: list[Ticket]) -> list[list[Finding]]:
        from reach_agent_inspection.judging import judge

        return [await judge(ctx, name, prompt, ticket) for ticket in scanner().redact(tickets)]

    return by_model


def _short_name(check: Check) -> str:
    return check.name.removeprefix("inspect.")


def _why(error: Exception) -> str:
    """The reason without the message id, which differs from run to run."""
    return error.reason if isinstance(error, CallFailed) else str(error)
