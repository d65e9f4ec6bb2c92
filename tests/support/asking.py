"""Agents and look-ups that the tests of model calls share."""

from pydantic import BaseModel

from reach_core import Context, agent


class Verdict(BaseModel):
    score: int


@agent
async def ask(ctx: Context, question: str) -> str:
    return await ctx.complete("Answer.", question)


@agent
async def judge(ctx: Context, text: str) -> Verdict:
    return await ctx.complete("Score it.", text, output=Verdict)


async def attempts(reach, task):
    """The model requests of a task's first call."""
    return (await reach.call(task.id)).model_attempts
