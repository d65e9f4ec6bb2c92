"""Webhooks: another service posts its own JSON to a fixed URL, and that becomes a signal.

The sender knows nothing of tasks, so templates say where in its request the keys are. Its secret opens nothing else.
"""

import re
from typing import Any

from starlette.requests import Request

from reach_core import InvalidPayload

PLACE = re.compile(r"\{(body|header|query)\.([^{}]+)\}")


def fill(template: str, request: Request, body: Any) -> str:
    """Replace each place, such as `{body.order.id}` or `{header.Webhook-Id}`, with what the request has there."""

    def look_up(place: re.Match[str]) -> str:
        part, name = place.groups()
        if part == "body":
            value = _member(body, name)
        else:
            value = (request.headers if part == "header" else request.query_params).get(name)
        if type(value) not in (str, int) or value == "":
            raise InvalidPayload(f"the request has no text or integer at {part}.{name}")
        return str(value)

    return PLACE.sub(look_up, template)


def _member(value: Any, path: str) -> Any:
    for step in path.split("."):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict):
            value = value.get(step)
        else:
            return None
    return value
