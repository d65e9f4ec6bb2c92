"""`History` and `File` as values."""

import json

import pytest
from pydantic import BaseModel, ValidationError

from reach_core import (
    CallFailed,
    Context,
    ContextTooLong,
    Failure,
    File,
    History,
    Message,
    ModelRejected,
    ModelResponse,
    ToolCall,
    agent,
)
from reach_core.testing import Sandbox, ScriptedModel, call_tool
from tests.support.model_server import Call

ASKS = Message(role="assistant", tool_calls=[ToolCall(id="1", name="f", arguments="{}")])
ANSWERS = Message(role="tool", tool_call_id="1", text="done")
USER = Message(role="user", text="Hello")
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


class Chat(BaseModel):
    text: str
    history: History = History()
    files: list[File] = []


def weather(city: str) -> str:
    return f"Rain in {city}"


@agent
async def chat(ctx: Context, request: Chat) -> History:
    await ctx.complete("Chat.", request.text, tools=[weather], history=request.history, files=request.files)
    return request.history


@pytest.mark.parametrize("messages", [[ASKS], [ANSWERS], [ASKS, USER, ANSWERS], [ASKS, ANSWERS, ANSWERS]])
def test_a_history_refuses_a_call_without_its_result(messages):
    with pytest.raises(ValidationError, match="'1'"):
        History(messages)
    history = History([USER, ASKS, ANSWERS])
    with pytest.raises(ValueError, match="'1'"):
        history.extend(messages)
    assert (history, history[-1], len(History())) == ([USER, ASKS, ANSWERS], ANSWERS, 0)


async def test_a_history_travels_in_a_payload_with_its_files_and_reasoning(tmp_path):
    (path := tmp_path / "Sky.PNG").write_bytes(PNG)
    native = {"anthropic": [{"type": "thinking", "signature": "abc"}]}
    calls = [call_tool("weather", city="Oslo")]
    thinks = ModelResponse(text="", finish_reason="stop", model="m", tool_calls=calls, native=native)
    model, picture = ScriptedModel(thinks, "It rains.", "Take a coat."), File(path)
    path.unlink()
    async with Sandbox(chat, model=model, replay=True) as reach:
        first = await reach.run(chat, Chat(text="How is it here?", files=[picture]))
        second = await reach.run("chat", {"text": "So?", "history": json.loads(first.model_dump_json())})
    assert model.prompts[-1].messages == [*first, Message(role="user", text="So?")]
    assert [message["text"] for message in second] == [
        *("How is it here?", "", "Rain in Oslo", "It rains."),
        *("So?", "Take a coat."),
    ]
    assert (first[0].files, first[1].native) == ((File(content=PNG, name="Sky.PNG", type="image/png"),), native)


@pytest.mark.parametrize("form", [str, lambda path: {"path": str(path)}])
async def test_decoding_a_file_opens_no_path(tmp_path, form):
    (path := tmp_path / "private.png").write_bytes(PNG)
    with pytest.raises(ValidationError):
        Chat.model_validate_json(json.dumps({"text": "", "files": [form(path)]}))


async def test_two_calls_cannot_append_at_once():
    @agent
    async def both(ctx: Context) -> None:
        history = History()
        await ctx.gather(*(ctx.complete("Chat.", text, history=history) for text in "ab"))

    async with Sandbox(both, model=ScriptedModel("A", "B")) as reach:
        with pytest.raises(CallFailed, match="append to one history at once"):
            await reach.run(both)


async def test_a_call_that_fails_leaves_the_tools_that_ran_in_the_history():
    @agent
    async def patient(ctx: Context) -> list[str]:
        history = History()
        for text in ("Rejected at once.", "Rejected later."):
            with pytest.raises(Failure):
                await ctx.complete("Chat.", text, tools=[weather], history=history)
        return [message.text for message in history]

    model = ScriptedModel(ModelRejected("no"), call_tool("weather", city="Oslo"), ModelRejected("no"))
    async with Sandbox(patient, model=model, replay=True) as reach:
        assert await reach.run(patient) == ["Rejected later.", "", "Rain in Oslo"]


async def test_a_history_past_the_context_fails_at_once_with_the_remedy():
    async with Sandbox(chat, model=ScriptedModel(*[ContextTooLong("too long")] * 6)) as reach:
        for _ in range(6):  # so many other rejections would have the model taken for broken
            with pytest.raises(CallFailed, match=r"(?s)too long.*in 4 messages\. Lower the agent's max_history"):
                await reach.run(chat, Chat(text="More.", history=History([USER, ASKS, ANSWERS])))


async def test_an_edited_history_gets_a_new_answer():
    model = ScriptedModel(*[lambda prompt: prompt.messages[0].text] * 2)

    @agent
    async def strict(ctx: Context, history: History) -> str:
        answer = await ctx.complete("Chat.", "What did I say?", history=history)
        await ctx.step(len, "gone on")
        if answer == "Hello":
            raise Failure("wrong")
        return answer

    async with Sandbox(strict, model=model) as reach:
        task = await reach.submit(strict, History([USER]))
        with pytest.raises(CallFailed):
            await task.result()
        await reach.review.retry(task.id, payload=[{"role": "user", "text": "Bye"}])
        assert await task.result() == "Bye"


@pytest.mark.parametrize("protocol", [{}, {"api": "responses"}, {"adapter": "anthropic"}], ids=str)
async def test_a_conversation_goes_over_each_protocol(sqlite_project, server, protocol):
    server.queue([Call("weather", {"city": "Oslo"}), Call("weather", '{"city": "Ber')], "It rains.", "Take a coat.")
    picture = File(content=PNG, name="sky.png", type="image/png")
    async with sqlite_project.open(chat, models={"default": server.settings(**protocol)}) as reach:
        history = await reach.run(chat, Chat(text="How is it here?", files=[picture]))
        history = await reach.run(chat, Chat(text="So?", history=history))
    last = server.requests[-1]
    assert [said.text for said in last.messages] == [message.text for message in history[:-1]]
    assert (history[2].text, history[3].is_error, last.files) == ("Rain in Oslo", True, [("image/png", PNG)])


async def test_files_past_the_limit_are_refused_before_any_request():
    @agent
    async def reader(ctx: Context) -> str:
        return await ctx.complete("Read.", "This.", files=[File(content=PNG, name="a.png", type="image/png")] * 4)

    async with Sandbox(reader, limits={"payload_bytes": 1000}) as reach:
        with pytest.raises(CallFailed, match="files= has 1,056 bytes"):
            await reach.run(reader)


def test_a_providers_own_form_of_a_message_does_not_pass_for_an_empty_one():
    with pytest.raises(ValueError, match="content"):
        History([{"role": "user", "content": "Hello"}])
    with pytest.raises(ValueError, match="content"):
        History().extend([{"role": "user", "content": "Hello"}])


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"\xff\xd8\xff\xe0", "image/jpeg"),
        (b"\x89PNG\r\n\x1a\n", "image/png"),
        (b"GIF89a", "image/gif"),
        (b"RIFF\n\0\0\0WEBPVP8", "image/webp"),
        (b"%PDF-1.7", "application/pdf"),
    ],
)
def test_a_files_content_decides_its_type(tmp_path, content, kind):
    for name in "upload", "misnamed.png":
        (tmp_path / name).write_bytes(content)
        assert File(tmp_path / name).type == kind
    assert File(content=content, name="a", type="image/jpg").type == kind
