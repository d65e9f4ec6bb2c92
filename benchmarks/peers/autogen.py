"""AutoGen: direct messages on its single-threaded runtime. It stores nothing, so it shows what durability costs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from autogen_core import AgentId, MessageContext, RoutedAgent, SingleThreadedAgentRuntime, message_handler

from benchmarks.workloads import STEPS, Payload, System, hop, parts

AGENTS = [AgentId(f"step{n}", "default") for n in range(STEPS)]


@dataclass
class Message:
    value: dict


class Step(RoutedAgent):
    @message_handler
    async def handle(self, message: Message, ctx: MessageContext) -> Message:
        return Message(hop(message.value))


@asynccontextmanager
async def start() -> AsyncIterator[System]:
    async def send(value: Payload, to: AgentId) -> Payload:
        return (await runtime.send_message(Message(value), to)).value

    async def chain(value: Payload) -> Payload:
        for agent in AGENTS:
            value = await send(value, agent)
        return value

    async def fan_out(value: Payload, width: int) -> list[Payload]:
        return await asyncio.gather(*(send(part, AGENTS[0]) for part in parts(value, width)))

    runtime = SingleThreadedAgentRuntime()
    for agent in AGENTS:
        await Step.register(runtime, agent.type, lambda: Step("Does nothing"))
    runtime.start()
    yield System(chain, fan_out)
    await runtime.stop()
