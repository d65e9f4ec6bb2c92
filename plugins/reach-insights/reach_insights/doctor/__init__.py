"""The checks of `reach doctor`. When one fails, all that do not depend on it still run."""

from collections.abc import AsyncIterator, Callable
from tempfile import TemporaryDirectory

from reach_core import Config, Reach, ReachError
from reach_insights.doctor.finding import Finding
from reach_insights.doctor.models import check_models
from reach_insights.doctor.project import check_configuration, check_plugins, misconfigured
from reach_insights.doctor.queues import check_people, check_trend, check_workers
from reach_insights.doctor.storage import check_room, check_storage

__all__ = ["Finding", "examine"]


async def examine(load_config: Callable[[], Config], *, ask_models: bool, watch: float) -> AsyncIterator[Finding]:
    try:
        config = load_config()
        with TemporaryDirectory() as folder:  # these checks need no data, and must work while the store is down
            without_store = Reach(config=config, storage=f"sqlite:///{folder}/")
            async with without_store as reach:
                for finding in (*check_configuration(reach), *check_plugins(reach)):
                    yield finding
            # The first checks started the observers. Opening it anew frees the metrics port while the models answer.
            async with without_store as reach:
                for finding in await check_models(reach, ask=ask_models):
                    yield finding
    except ReachError as error:
        yield misconfigured(error)
        yield Finding("the rest", "skipped", "the other checks need a configuration that can be read")
        return
    try:
        async with Reach(config=config) as reach:
            for check in (check_storage, check_room, check_workers, check_people):
                for finding in await check(reach):
                    yield finding
            for finding in await check_trend(reach, watch):
                yield finding
    except (ReachError, OSError) as error:
        remedy = "Start or mend the store, or correct `storage` in reach.toml or REACH_STORAGE."
        yield Finding("storage", "problem", str(error), remedy)
        yield Finding("queues", "skipped", "the checks of workers and queues need the store")
