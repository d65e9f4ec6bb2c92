import asyncio

from reach_console.links import Links

from reach_core import agent
from tests.support.project import until

CALL, OTHER = "a" * 24, "b" * 24


async def test_a_notice_s_link_holds_a_grant_that_another_process_accepts(serve, inboxes, project):
    @agent(retries=0)
    async def fragile() -> None:
        raise RuntimeError

    async with serve(fragile, console={"public_url": "https://reach.example/ops/", "link_lifetime": 600}) as reach:
        task = await reach.submit(fragile)
        [notice] = await until(lambda: inboxes["main"].accepted)
    page, _, grant = notice.url.partition("?grant=")
    assert page == f"https://reach.example/ops/review/{task.id}"
    async with project.open() as console:
        assert await Links(console).verify(task.id, grant)
        assert 0 < int(grant.partition(".")[0]) - await console.overview.now() <= 600


async def test_a_grant_is_for_one_call_until_it_expires_and_cannot_be_changed(project):
    async with project.open() as reach:
        links = Links(reach)
        assert not await links.verify(CALL, "1.2")  # before there is a secret
        grant = await links.sign(CALL)
        expiry, _, signature = grant.partition(".")
        assert await links.verify(CALL, grant)
        assert not await links.verify(OTHER, grant)
        assert not await links.verify(CALL, await links.sign(CALL, lifetime=-1))
        flipped = grant[:-1] + ("1" if grant.endswith("0") else "0")
        for changed in (
            f"{int(expiry) + 1}.{signature}",
            flipped,
            grant[:-1],
            grant + "0",
            f"{expiry}.",
            "",
            ".",
            "é.é",
        ):
            assert not await links.verify(CALL, changed)
    async with project.open(namespace=f"other-{reach.config.namespace}") as elsewhere:
        await Links(elsewhere).sign(CALL)
        assert not await Links(elsewhere).verify(CALL, grant)


async def test_processes_that_sign_at_once_agree_on_one_secret(project):
    async with project.open() as one, project.open() as two:
        grants = await asyncio.gather(*(Links(reach).sign(CALL) for reach in (one, two) * 5))
        assert all([await Links(reach).verify(CALL, grant) for reach in (one, two) for grant in grants])
