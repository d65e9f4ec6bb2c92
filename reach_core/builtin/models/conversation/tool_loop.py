"""`ctx.complete` with tools, a history or files: ask, run the tools that the reply calls, and ask again.

The loop is ordinary agent code. Its opening, each reply and each tool are effects of their own, so the engine replays
it, and it builds its messages again from their values. A turn handles only its own messages, so its cost does not grow
with the conversation. `reach_core/models/exchanges.py` says how all this lies in the journal.
"""

import json
from typing import Any

from msgspec import convert, to_builtins

from reach_core import Code, Context, File, History, LimitExceeded, Message, UsageError
from reach_core.builtin.models.asking.completion import MODEL_ANSWER, Completion, ModelService
from reach_core.builtin.models.asking.question import Question
from reach_core.builtin.models.asking.request import Size
from reach_core.builtin.models.conversation.session_history import SessionHistory
from reach_core.builtin.models.conversation.tool_reports import ToolReports
from reach_core.builtin.models.conversation.tool_run import Shared, ToolRun
from reach_core.builtin.models.conversation.toolbox import Toolbox
from reach_core.builtin.models.output.structured import format_for
from reach_core.extend import Effect, EffectKind, ModelCall, digest, effect, exchanges

OPENING = EffectKind(exchanges.OPENING, if_unmatched="redo", on_retry="redo")
_Reply = dict[str, Any]
_STOPPED_IN = "stopped_in"
"""In the state of a reply's entry: the edition of the call that ran out of turns just before it."""


class ToolLoop:
    def __init__(self, models: ModelService, ctx: Context, asked: ModelCall) -> None:
        if asked.history is not None and not isinstance(asked.history, History):
            raise UsageError("history= takes a History, such as `History(messages)` or `await ctx.history()`")
        if not isinstance(asked.files, list | tuple) or not all(isinstance(file, File) for file in asked.files):
            raise UsageError("files= takes a list of File, such as [File(path)]")
        if (size := sum(len(file.content) for file in asked.files)) > (most := ctx.config.limits.payload_bytes):
            raise LimitExceeded(f"files= has {size:,} bytes, over limits.payload_bytes = {most:,}")
        self._models = models
        self._ctx = ctx
        self._asked = asked
        self._toolbox = Toolbox(asked.tools, models.host.agents)
        self._history = History() if asked.history is None else asked.history
        self._session = asked.history if isinstance(asked.history, SessionHistory) else None
        self._said: list[Message] = []
        """The messages of this exchange, in whole turns."""
        self._link = ""
        """The `exchanges.link` of the opening, and then of the latest reply."""
        self._turns_allowed = 0

    async def run(self) -> Any:
        key, session = self._key(), self._session
        async with effect(self._ctx, OPENING, "model call", self._inputs(), key=key, output=Any) as opened:
            if not opened.has_value:
                opened.set_value(to_builtins(await self._open(opened)))
                await opened.save()
            opening = convert(opened.value, exchanges.Opening)
            self._said.append(Message(role="user", text=opening.user_prompt, files=tuple(self._asked.files)))
            if session is not None:
                await session.begin(opened, self._said[0])
        self._link, self._turns_allowed = exchanges.link(opened.id, opened.value), opened.options.max_turns
        try:
            return await self._converse(opened, opening, scope=None if key is None else opened.id)
        finally:
            said = self._said if len(self._said) > 1 else []  # if it has failed, the tools that ran are not forgotten
            if session is not None:
                session.add(said, self._link)
            else:
                self._history.extend(said)

    def _key(self) -> str | None:
        """With a history, the exchange is known by its place and the user's text, so a deploy can change the rest."""
        asked, place = self._asked, len(self._history)
        if self._session is not None:
            place = self._session.next_place()
        if asked.key is not None or asked.history is None:
            return asked.key
        return f"{place}:{digest(asked.user_prompt)}"

    def _inputs(self) -> dict[str, object]:
        asked = self._asked
        return {
            "system prompt": asked.system_prompt,
            "user prompt": asked.user_prompt,
            "tools": sorted(self._toolbox.by_name),
            "files": [file.content for file in asked.files],
            "history": self._history.digest(),
        }

    async def _open(self, opened: Effect[Any]) -> exchanges.Opening:
        return exchanges.Opening(
            system_prompt=self._asked.system_prompt,
            user_prompt=self._asked.user_prompt,
            files=[file.name for file in self._asked.files],
            tools=await self._toolbox.describe(self._ctx),
            max_tool_result=opened.options.max_tool_result,
            earlier_messages=len(self._history),
        )

    async def _converse(self, opened: Effect[Any], opening: exchanges.Opening, scope: str | None) -> Any:
        question = self._first_question(opening)
        shared = Shared(self._ctx, self._toolbox, opening, scope, self._models.host.now)
        results: list[Message] = []
        while True:
            # The key says which tools failed. If an operator retries one and it succeeds, the model is asked anew.
            key = self._link + "".join("-" if result.is_error else "+" for result in results)
            inputs = {"results": [result.text for result in results]}
            async with effect(self._ctx, MODEL_ANSWER, "model answer", inputs, key=key, output=_Reply) as answer:
                await self._count_turn(answer)
                value = await Completion(self._models, answer, question, stream=self._asked.stream).result()
                reply, link = exchanges.recall_reply(answer.value), exchanges.link(answer.id, answer.value)
                if not reply.tool_calls and self._session is not None:
                    await self._session.answered(opened, [*self._said, reply], link)
            self._link = link
            if not reply.tool_calls:
                self._said.append(reply)
                return value
            results = await self._run_tools(shared, answer, reply)
            question.messages = [*question.messages, reply, *results]
            question.size = question.size.plus([reply, *results])

    def _first_question(self, opening: exchanges.Opening) -> Question:
        form, messages = format_for(self._asked.output), [*self._history, *self._said]
        tools = [given.as_told() for given in opening.tools]
        size = Size().plus_text(opening.system_prompt, form.instruction, json.dumps(to_builtins(tools))).plus(messages)
        return Question(opening.system_prompt, messages, size, form, self._asked.check, tools, is_in_exchange=True)

    async def _run_tools(self, shared: Shared, answer: Effect[Any], reply: Message) -> list[Message]:
        answer.go_on()  # so that an operator's retry keeps the reply, even if its tools fail
        reports = ToolReports(answer, stream=self._asked.stream)
        reports.called(reply.tool_calls)
        runs = [ToolRun(shared, reports, self._link, position, call) for position, call in enumerate(reply.tool_calls)]
        try:
            await (runs[0].run() if len(runs) == 1 else self._ctx.gather(*(run.run() for run in runs)))
        finally:
            results = [run.result or exchanges.no_result(run.call) for run in runs]
            self._said += reply, *results
        answer.go_on()  # so that it keeps the tools' failures too, and a denied call is not put to a person again
        return results

    async def _count_turn(self, answer: Effect[Any]) -> None:
        """Past `max_turns` the call goes to review, and each retry allows as many again."""
        most, edition = answer.options.max_turns, answer.call.edition
        if self._turns_allowed <= 0 and not answer.has_value:
            answer.state.setdefault(_STOPPED_IN, edition)
        if answer.state.get(_STOPPED_IN) == edition:
            await answer.save()
            reason = f"the model still calls tools after max_turns = {most}. A retry allows as many turns again"
            await answer.review(reason, code=Code.MAX_TURNS)
        if _STOPPED_IN in answer.state:
            self._turns_allowed = most
        self._turns_allowed -= 1
