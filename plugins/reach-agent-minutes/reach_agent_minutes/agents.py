"""The controller, and the agents that touch files and the network."""

from typing import Any

from reach_agent_minutes.meeting import DailyReport, Material, Passage
from reach_agent_minutes.settings import MinutesSettings
from reach_agent_minutes.writing import extract_actions, parse, write
from reach_core import Agent, Config, Context, Failure, agent


def build_agents(config: Config) -> list[Agent[Any, Any]]:
    settings = config.section("minutes", MinutesSettings)
    search, push = _search(config, settings), _push(config, settings)

    @agent
    async def minutes(ctx: Context, text: str) -> DailyReport:
        """Turn meeting minutes into a daily report with action items and background, and push it."""
        if not text.strip():
            raise Failure("the minutes are empty")
        meeting, actions = await ctx.gather(ctx.call(parse, text), ctx.call(extract_actions, text))
        topics = meeting.topics if settings.documents else []
        found = await ctx.gather(*(ctx.call(search, f"{topic.title}\n{topic.discussion}") for topic in topics))
        passages = {(passage.source, passage.text): passage for hits in found for passage in hits}
        report = await ctx.call(write, Material(meeting=meeting, actions=actions, passages=list(passages.values())))
        if settings.folder or settings.url:
            report.pushed_to = await ctx.call(push, report)
        return report

    return [minutes, parse, extract_actions, search, write, push]


def _search(config: Config, settings: MinutesSettings) -> Agent[str, list[Passage]]:
    # One call at a time, so that the first builds the index and the others find it built.
    @agent(name="minutes.search", concurrency=1)
    def search_documents(query: str) -> list[Passage]:
        """Find the passages in the folder of documents that best match a query."""
        from reach_agent_minutes.search import search

        if not settings.documents:
            raise Failure('there is nothing to search: add documents = "FOLDER" under [minutes]')
        return search(config.root / settings.documents.expanduser(), query, settings.passages)

    return search_documents


def _push(config: Config, settings: MinutesSettings) -> Agent[DailyReport, list[str]]:
    @agent(name="minutes.push")
    def push(ctx: Context, report: DailyReport) -> list[str]:
        """Save a report in the configured folder and post it to the configured URL. Returns where it went."""
        from reach_agent_minutes.push import post, save

        places = []
        if settings.folder:
            places.append(save(report, config.root / settings.folder.expanduser(), ctx.idempotency_key))
        if settings.url:
            places.append(post(report, settings.url, settings.token_env, ctx.idempotency_key))
        if not places:
            raise Failure("there is nowhere to push to: add folder or url under [minutes]")
        return places

    return push
