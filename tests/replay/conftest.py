import pytest

from tests.support.project import until


@pytest.fixture
def done():
    """What has happened outside the journal."""
    return []


@pytest.fixture
def answer():
    """Answers the one question that is open."""

    async def answer(reach, value=True):
        [question] = await until(lambda: reach.review.list(reason="question"))
        await reach.review.complete(question.message_id, value)

    return answer


@pytest.fixture
def redeploy(project, answer):
    """Runs one agent up to its question, and has another go on from there."""

    async def redeploy(old, new, payload=None, others=(), **settings):
        async with project.open(old, *others, **settings) as reach:
            task = await reach.submit(old, payload)
            await until(lambda: reach.review.list(reason="question"))
        async with project.open() as operator:
            await answer(operator)
        return project.open(new, *others, **settings), task.id

    return redeploy
