"""Short ways to call an adapter's `chat`."""

from reach_core import ChatRequest, Message, Tool

GO = Message(role="user", text="Go.")
RATE = Tool(
    name="rate",
    description="Give a rating.",
    parameters={"type": "object", "properties": {"score": {"type": "integer"}}},
)


async def ask(adapter, *messages, **more):
    fields = {"system_prompt": "Reply in JSON.", "messages": messages or [GO], "tools": [RATE]}
    return await adapter.chat(ChatRequest(**fields | more))


def answered(response):
    """A reply as a message, and then a result for each of its calls."""
    said = Message(role="assistant", text=response.text, tool_calls=response.tool_calls, native=response.native)
    return [said, *(Message(role="tool", tool_call_id=call.id, text="Done.") for call in response.tool_calls)]
