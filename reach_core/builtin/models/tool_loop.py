"""`ctx.complete` with tools, a history or files: ask, run the tools that the reply calls, and ask again.

The loop is ordinary agent code. Its opening, each reply and each tool are effects of their own, so the engine replays
it, and it builds its messages again from their values. A turn handles only its own messages, so its cost does not grow
with the conversation. `reach_core/models/exchanges.py` says how all this lies in the journal.
"""

import json
from typing import Any

from msgspec import convert, to_builtins

from reach_core import Code, Context, File, History, Message, UsageError
from reach_core.builtin.models.completion import MODEL_ANSWER, Completion, ModelService, format_for
from reach_core.builtin.models.question import Question
from reach_core.builtin.models.request import Size
from reach_core.builtin.models.tool_run import Setting, ToolRun
from reach_core.builtin.models.toolbox import Toolbox
from reach_core.extend import Effect, EffectKind, ModelCall, digest, effect, exchanges

OPENING = EffectKind(exchanges.OPENING, if_unmatched="redo", on_retry="redo")
_STOPPED_IN = "stopped_in"


class ToolLoop:
    def __init__(self, models: ModelService, ctx: Context, asked: ModelCall) -> None:
        if asked.history is not None and not isinstance(asked.history, History):
            raise UsageError("history= takes a History, such as `History(messages)` or `await ctx.history()`")
        if not isinstance(asked.files, list | tuple) or not all(isinstance(file, File) for file in asked.files):
            raise UsageError("files= takes a list of File, such as [File(path)]")
        self._models = models
        self._ctx = ctx
        self._asked = asked
        self._toolbox = Toolbox(asked.tools)
        self._history = History() if asked.history is None else asked.history
        self._said: list[Message] = []
        """The messages of this exchange, in whole turns."""
        self._turns_allowed = 0

    async def run(self) -> Any:
        asked, key = self._asked, self._key()
        async with effect(self._ctx, OPENING, "model call", self._inputs(), key=key, output=Any) as opened:
            if not opened.has_value:
                opened.set_value(to_builtins(await self._open(opened)))
                await opened.save()
        opening = convert(opened.value, exchanges.Opening)
        self._turns_allowed = opened.options.max_turns
        self._said.append(Message(role="user", text=opening.user_prompt, files=tuple(asked.files)))
        try:
            return await self._converse(opening, exchanges.link(opened.id, opened.value), key and opened.id)
        finally:
            if len(self._said) > 1:  # if it fails, the tools that ran are not forgotten
                self._history.extend(self._said)

    def _key(self) -> str | None:
        asked = self._asked
        if asked.key is not None or asked.history is None:
            return asked.key
        return f"{len(asked.history)}:{digest(asked.user_prompt)}"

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
            tools=await self._toolbox.describe(self._ctx, self._models.host.agents),
            max_tool_result=opened.options.max_tool_result,
            earlier_messages=len(self._history),
        )

    async def _converse(self, opening: exchanges.Opening, link: str, scope: str | None) -> Any:
        ctx, form, messages = self._ctx, format_for(self._asked.output), [*self._history, *self._said]
        tools = [given.as_told() for given in opening.tools]
        size = Size().plus_text(opening.system_prompt, form.instruction, json.dumps(to_builtins(tools))).plus(messages)
        question = Question(opening.system_prompt, messages, size, form, self._asked.check, tools, is_in_exchange=True)
        setting = Setting(ctx, self._toolbox, opening, scope, self._models.host.now)
        results: list[Message] = []
        while True:
            # A child that has failed can be retried until it succeeds, and then the next reply no longer holds.
            key = link + "".join("-" if result.is_error else "+" for result in results)
            inputs = {"tool results": [result.text for result in results]}
            async with effect(ctx, MODEL_ANSWER, "model answer", inputs, key=key, output=dict[str, Any]) as answer:
                await self._count_turn(answer)
                value = await Completion(self._models, answer, question).result()
            reply, link = exchanges.recall_reply(answer.value), exchanges.link(answer.id, answer.value)
            if not reply.tool_calls:
                self._said.append(reply)
                return value
            answer.go_on()  # so that an operator's retry keeps the reply, even if its tools fail
            runs = [ToolRun(setting, call, exchanges.place(link, n)) for n, call in enumerate(reply.tool_calls)]
            try:
                await (runs[0].run() if len(runs) == 1 else ctx.gather(*(run.run() for run in runs)))
            finally:
                results = [run.result or exchanges.no_result(run.call) for run in runs]
                self._said += reply, *results
            answer.go_on()  # and now their failures too: what was denied is not put to a person again
            question.messages = [*question.messages, reply, *results]
            question.size = question.size.plus([reply, *results])

    async def _count_turn(self, answer: Effect[Any]) -> None:
        """Past `max_turns` the call goes to review, and each retry allows as many again."""
        most, edition = answer.options.max_turns, answer.call.edition
        if self._turns_allowed <= 0 and not answer.has_value:
            answer.state.setdefault(_STOPPED_IN, edition)
        if answer.state.get(_STOPPED_IN) == edition:
            await answer.save()
            reason = f"the model still calls tools after max_turns = {most}. A retry allows as many turns again"
            await answer.review(reason, code=Code.EXHAUSTED)
        if _STOPPED_IN in answer.state:
            self._turns_allowed = most
        self._turns_allowed -= 1
