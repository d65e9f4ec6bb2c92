"""Hands the tickets to the checks, and collects an answer from each check on each ticket."""

from dataclasses import dataclass
from typing import Any

from reach_agent_inspection.tickets import Answer, Finding, Neighbour, Shortlist, Ticket, labels
from reach_core import Agent, CallFailed, Context

Check = Agent[list[Ticket], list[list[Finding]]]
Search = Agent[list[Ticket], list[list[Neighbour]]]
ShortlistCheck = Agent[Shortlist, list[Finding]]

BATCH = 100
NEARLY_THE_SAME = 0.9


@dataclass(frozen=True)
class Checks:
    by_rule: list[Check]
    by_model: list[Check]
    similar: Search
    shortlist: ShortlistCheck | None

    @property
    def agents(self) -> list[Agent[Any, Any]]:
        return [*self.by_rule, self.similar, *self.by_model, *([self.shortlist] if self.shortlist else [])]

    async def run(
        self, ctx: Context, tickets: list[Ticket], threshold: float
    ) -> tuple[dict[str, list[Answer]], list[list[Neighbour]]]:
        """The answers by the name of the check, and each ticket's neighbours."""
        calls: list[tuple[Agent[list[Ticket], Any], list[Ticket]]] = [
            *((check, batch) for check in self.by_rule for batch in _batches(tickets, BATCH)),
            *([(self.similar, tickets)] if tickets else []),
            *((check, [ticket]) for check in self.by_model for ticket in tickets),
        ]
        results = await ctx.gather(*(ctx.call(check, batch) for check, batch in calls), return_exceptions=True)
        answers: dict[str, list[Any]] = {_short_name(check): [] for check in self.agents}
        for (check, batch), result in zip(calls, results, strict=True):
            answers[_short_name(check)] += [_why(result)] * len(batch) if isinstance(result, Exception) else result

        searched: list[list[Neighbour] | str] = answers["similar"]
        answers["similar"] = [each if isinstance(each, str) else _flags(each, threshold) for each in searched]
        if self.shortlist:
            answers["model.similar"] = await _judge_shortlists(ctx, self.shortlist, tickets, searched)
        return answers, [[] if isinstance(each, str) else each for each in searched]


def _flags(neighbours: list[Neighbour], threshold: float) -> list[Finding]:
    findings = []
    for each in neighbours:
        if each.score >= threshold:
            rule, words = (
                ("similar", "nearly the same as") if each.score >= NEARLY_THE_SAME else ("related", "related to")
            )
            message = f"{words} {each.id} ({each.score:.2f})"
            findings.append(Finding(rule=rule, message=message, similar_to=each.id, score=each.score))
    return findings


async def _judge_shortlists(
    ctx: Context, check: ShortlistCheck, tickets: list[Ticket], searched: list[list[Neighbour] | str]
) -> list[Answer]:
    """A ticket without neighbours passes unasked. One whose search failed stays unchecked, for the same reason."""
    by_label = {
        label: ticket.model_copy(update={"id": label}) for label, ticket in zip(labels(tickets), tickets, strict=True)
    }
    shortlists = {
        number: Shortlist(
            ticket=tickets[number],
            earlier=[by_label[each.id] for each in neighbours if each.id in by_label],
            remembered=[each.id for each in neighbours if each.id not in by_label],
        )
        for number, neighbours in enumerate(searched)
        if neighbours and not isinstance(neighbours, str)
    }
    results = await ctx.gather(*(ctx.call(check, each) for each in shortlists.values()), return_exceptions=True)
    answers: list[Answer] = [each if isinstance(each, str) else [] for each in searched]
    for number, result in zip(shortlists, results, strict=True):
        answers[number] = _why(result) if isinstance(result, Exception) else result
    return answers


def _batches(tickets: list[Ticket], size: int) -> list[list[Ticket]]:
    return [tickets[start : start + size] for start in range(0, len(tickets), size)]


def _short_name(check: Agent[Any, Any]) -> str:
    return check.name.removeprefix("inspect.")


def _why(error: Exception) -> str:
    """The reason without the message id, which differs from run to run."""
    return error.reason if isinstance(error, CallFailed) else str(error)
