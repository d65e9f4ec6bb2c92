"""What becomes of a tool's images and PDFs. A tool loop shows the model a `File`, and anything else only as JSON."""

import pytest
from mcp import types
from reach_mcp.content import from_tool_result

from reach_core import File

IMAGE = {"type": "image", "data": "+/+/", "mimeType": "image/png"}
PDF = {
    "type": "resource",
    "resource": {"uri": "file:///My%20bill.pdf", "blob": "+/+/", "mimeType": "application/pdf"},
}
ZIP = {"type": "resource", "resource": {"uri": "file:///a/all.zip", "blob": "+/+/", "mimeType": "application/zip"}}


def file(name, type):
    return File(content=b"\xfb\xff\xbf", name=name, type=type).model_dump(mode="json")


@pytest.mark.parametrize(
    ("block", "structured", "expected"),
    [
        (IMAGE, {"content": [IMAGE]}, [file("image.png", "image/png")]),  # as the filesystem server answers
        (IMAGE, {"peak": 7}, [file("image.png", "image/png"), {"peak": 7}]),
        (PDF, None, [file("My bill.pdf", "application/pdf")]),
        (ZIP, None, [ZIP]),
    ],
)
def test_an_image_or_a_pdf_is_a_file_and_nothing_beside_it_is_lost(block, structured, expected):
    result = types.CallToolResult.model_validate({"content": [block], "structuredContent": structured})
    assert from_tool_result(result) == expected
