"""The tools that the suite's scenarios call by name, as ordinary agents."""

from pydantic import BaseModel

from reach_core import Context, Failure, File, agent

IMAGE = File(content=b"\x89PNG\r\n\x1a\n", name="image.png", type="image/png")
RESOURCE = File(content=b'{"test": "data"}', name="data.json", type="application/json")


class User(BaseModel):
    username: str
    email: str


@agent(name="test_simple_text")
def text() -> str:
    return "This is a simple text response for testing."


@agent(name="test_image_content")
def image() -> File:
    return IMAGE


@agent(name="test_audio_content")
def audio() -> File:
    return File(content=b"RIFF\x04\x00\x00\x00WAVE", name="silence.wav", type="audio/wav")


@agent(name="test_embedded_resource")
def resource() -> File:
    return RESOURCE


@agent(name="test_multiple_content_types")
def mixed() -> list[str | File]:
    return ["Multiple content types test:", IMAGE, RESOURCE]


@agent(name="test_error_handling")
def error() -> None:
    raise Failure("This tool intentionally returns an error for testing")


@agent(name="test_tool_with_progress")
async def progress(ctx: Context) -> str:
    for done in (0, 50, 100):
        ctx.emit({"progress": done, "total": 100})
        await ctx.sleep(0.05)
    return "Done."


@agent(name="test_elicitation")
async def elicitation(ctx: Context, message: str) -> str:
    return f"User response: {await ctx.ask(message, output=User)}"
