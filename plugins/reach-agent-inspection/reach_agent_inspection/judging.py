"""The checks that ask a model."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from reach_agent_inspection.prompts import GROUND_RULES
from reach_agent_inspection.tickets import Finding, Ticket
from reach_core import Context

Kind = Literal["credential", "personal data", "business secret", "security weakness", "abuse", "other"]


class Verdict(BaseModel):
    model_config = ConfigDict(defer_build=True)

    reason: str = Field(description="One sentence, in the ticket's language, that does not quote the ticket")
    passed: bool


class Disclosure(BaseModel):
    # No free text: a model that explains what it found tends to repeat it.
    model_config = ConfigDict(defer_build=True)

    disclosed: list[Kind] = Field(description="The kinds of sensitive content in the ticket; empty if there is none")


async def judge(ctx: Context, name: str, prompt: str, ticket: Ticket) -> list[Finding]:
    """Ask about a ticket whose secrets are already hidden."""
    system, user = f"{prompt}\n\n{GROUND_RULES}", ticket.model_dump_json(include={"title", "body"})
    if name == "sensitive":
        answer = await ctx.complete(system, user, output=Disclosure)
        return [Finding(rule="disclosure", message=f"discloses: {kind}") for kind in sorted(set(answer.disclosed))]
    verdict = await ctx.complete(system, user, output=Verdict, check=_require_reason)
    return [] if verdict.passed else [Finding(rule="judged", message=verdict.reason.strip())]


def _require_reason(verdict: Verdict) -> None:
    if not verdict.passed and not verdict.reason.strip():
        raise ValueError("give the reason why the ticket does not pass")
