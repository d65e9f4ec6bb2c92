"""Templates, and how they write numbers, times and states. Whatever a template prints is escaped."""

import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from urllib.parse import unquote

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from reach_insights import units

from reach_console import values, words
from reach_console.access import visitor_of
from reach_console.addresses import at_call, here
from reach_console.forms import sent_with, typed_in
from reach_console.labels import as_typed
from reach_console.site import site_of
from reach_console.timeline import ENDED
from reach_core import LANES, State
from reach_core.cli import count

STATIC = Path(__file__).with_name("static")

_MOST_COUNTED = 100


async def page(request: Request, template: str, status: int = 200, **context: object) -> Response:
    """Render a whole page, with the store's time and the number of calls in review."""
    reach = site_of(request).reach
    waiting = 0 if visitor_of(request).only_call else len(await reach.review.list(limit=_MOST_COUNTED))
    badge = f"{waiting - 1}+" if waiting == _MOST_COUNTED else waiting
    return render(request, template, status, now=await reach.overview.now(), badge=badge, **context)


def render(request: Request, template: str, status: int = 200, **context: object) -> Response:
    """Render without asking the store, which may be what has failed."""
    site = site_of(request)
    common = {
        "root": site.settings.prefix,
        "namespace": site.reach.config.namespace,
        "visitor": getattr(request.state, "visitor", None),
        "query": request.query_params,
        "here": partial(_link, here, request),
        "at_call": partial(_link, at_call, request),
        "sent": sent_with(request),
        "typed": typed_in(request),
        "badge": 0,
    }
    return HTMLResponse(_templates().get_template(template).render(common | context), status)


def compile_templates() -> None:
    """Spare the first visitor of each page the wait."""
    for name in _templates().list_templates():
        _templates().get_template(name)


def _link(address: Callable[..., str], request: Request, *arguments: object, **changes: object) -> str:
    return site_of(request).settings.prefix + address(request, *arguments, **changes)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("reach_console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    assets = sha256(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))).hexdigest()[:10]
    templates.globals |= {
        "states": words.STATES,
        "active_states": (State.DISPATCHED, State.PROCESSING, State.SUSPENDED),
        "ended_states": ENDED,
        "advice": words.ADVICE,
        "lane_names": LANES,
        "assets": assets,
        "random_text": secrets.token_hex,
    }
    templates.filters |= {
        "duration": units.seconds,
        "number": units.amount,
        "percent": units.percent,
        "cost": units.money,
        "size": units.size,
        "counted": count,
        "moment": lambda at: datetime.fromtimestamp(at, UTC),
        "short": _short,
        "ago": _ago,
        "code": words.code,
        "plain": words.plain,
        "sentence": lambda text: text[:1].upper() + text[1:],
        "spawned_task": words.spawned_task,
        "what_became_of": words.what_became_of,
        "unquote": unquote,
        "as_typed": as_typed,
        "excerpt": values.excerpt,
        "revealed": values.revealed,
    }
    return templates


def _short(number: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def _ago(seconds: float) -> str:
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s")):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit} ago"
    return "just now"
