"""The checks that ask a model."""

import json
from typing import Literal

from pydantic import Field

from reach_agent_inspection.prompts import GROUND_RULES
from reach_agent_inspection.tickets import Data, Finding, Ticket
from reach_core import Context

SHOWN_CHARACTERS = 4000  # of each body in a shortlist, so that one pasted log cannot fill the context

Kind = Literal["credential", "personal data", "business secret", "security weakness", "abuse", "other"]


class Verdict(Data):
    reason: str = Field(description="One sentence, in the ticket's language, that does not quote the ticket")
    passed: bool


class Disclosure(Data):
    # No free text: a model that explains what it found tends to repeat it.
    disclosed: list[Kind] = Field(description="The kinds of sensitive content in the ticket; empty if there is none")


class Duplicates(Data):
    # No free text: it could repeat what an earlier ticket discloses.
    duplicates: list[int] = Field(description="The numbers of the earlier tickets that it duplicates; often empty")


async def judge(ctx: Context, name: str, prompt: str, ticket: Ticket) -> list[Finding]:
    """Ask about a ticket whose secrets are already hidden."""
    system, user = f"{prompt}\n\n{GROUND_RULES}", ticket.model_dump_json(include={"title", "body"})
    if name == "sensitive":
        answer = await ctx.complete(system, user, output=Disclosure)
        return [Finding(rule="disclosure", message=f"discloses: {kind}") for kind in sorted(set(answer.disclosed))]
    verdict = await ctx.complete(system, user, output=Verdict, check=_require_reason)
    return [] if verdict.passed else [Finding(rule="judged", message=verdict.reason.strip())]


async def judge_shortlist(ctx: Context, prompt: str, ticket: Ticket, earlier: list[Ticket]) -> list[Finding]:
    """Ask which of the earlier tickets this one duplicates. The secrets of all are already hidden."""
    numbered = dict(enumerate(earlier, 1))

    def require_known(answer: Duplicates) -> None:
        if unknown := set(answer.duplicates) - numbered.keys():
            raise ValueError(f"there is no earlier ticket {min(unknown)}")

    material = {"ticket": _opening(ticket), "earlier": {number: _opening(each) for number, each in numbered.items()}}
    system, user = f"{prompt}\n\n{GROUND_RULES}", json.dumps(material, ensure_ascii=False)
    answer = await ctx.complete(system, user, output=Duplicates, check=require_known)
    return [
        Finding(rule="duplicate", message=f"duplicates {each.id}", similar_to=each.id)
        for number, each in numbered.items()
        if number in answer.duplicates
    ]


def _opening(ticket: Ticket) -> dict[str, str]:
    return {"title": ticket.title, "body": ticket.body[:SHOWN_CHARACTERS]}


def _require_reason(verdict: Verdict) -> None:
    if not verdict.passed and not verdict.reason.strip():
        raise ValueError("give the reason why the ticket does not pass")
