"""A real MCP server for the tests. It notes its starts in `pids`, and its sales in `sales`, in the working directory.

With a port as its argument it serves HTTP, behind the token in `$SHOP_TOKEN`. It will not start beside a file `down`.
"""

import asyncio
import os
import sys
from pathlib import Path

if Path("down").exists():
    sys.exit("the shop is down")

import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from starlette.responses import Response

ITEM = {
    "type": "object",
    "properties": {"item": {"$ref": "#/$defs/Item"}},
    "required": ["item"],
    "$defs": {"Item": {"type": "string"}},
}
NOTHING = {"type": "object"}
LETTERS = {"type": "object", "properties": {"item": {"type": "string", "pattern": r"^\p{L}+$"}}}
PAGES = [
    [
        types.Tool(name="price", description="What it costs.", input_schema=ITEM, annotations={"readOnlyHint": True}),
        types.Tool(name="reserve", input_schema=LETTERS, annotations={"idempotentHint": True}),
    ],
    [
        types.Tool(name="sell", input_schema=ITEM),
        types.Tool(name="photo/front", input_schema=NOTHING),
        types.Tool(name="variables", input_schema=NOTHING),
    ],
]


def note(file, line):
    with Path(file).open("a") as lines:
        print(line, file=lines)


async def list_tools(ctx, params):
    return (
        types.ListToolsResult(tools=PAGES[1])
        if params.cursor
        else types.ListToolsResult(tools=PAGES[0], next_cursor="2")
    )


async def call_tool(ctx, params):
    item = params.arguments.get("item")
    if params.name == "sell":
        note("sales", item)
    if item == "poison" and not Path("poisoned").exists():
        Path("poisoned").touch()
        os._exit(1)
    if item == "unicorn":
        return types.CallToolResult(
            content=[types.TextContent(text=f"none for {os.getenv('SHOP_TOKEN')}")], is_error=True
        )
    if params.name == "price":
        return types.CallToolResult(content=[], structured_content={"item": item, "cents": 250})
    if params.name == "variables":
        return types.CallToolResult(content=[], structured_content=dict(os.environ))
    if params.name == "photo/front":
        image = types.ImageContent(data="+/+/", mime_type="image/png")
        return types.CallToolResult(content=[types.TextContent(text="The front"), image])
    return types.CallToolResult(content=[types.TextContent(text=f"{params.name}: {item}")])


server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
app = server.streamable_http_app()


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


async def over_http(scope, receive, send):
    headers = dict(scope.get("headers", []))
    if scope["type"] == "lifespan":
        await app(scope, receive, send)
    elif headers.get(b"authorization") != f"Bearer {os.environ['SHOP_TOKEN']}".encode():
        await Response(status_code=401)(scope, receive, send)
    elif headers.get(b"mcp-protocol-version") == b"2026-07-28" and "old" in sys.argv:
        await Response(status_code=400)(scope, receive, send)
    else:
        await app(scope, receive, send)


note("pids", os.getpid())
if len(sys.argv) > 1:
    uvicorn.run(over_http, port=int(sys.argv[1]), log_level="warning")
else:
    asyncio.run(over_stdio())
