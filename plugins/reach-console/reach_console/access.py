"""Who may see and do what.

- Every request is identified here, without its body. A path is closed unless `_PUBLIC` lists it.
- The token opens everything. The API takes it only as a Bearer header, which no other site can make a browser send.
- A grant opens `/review/{its call}` and what lies below. Its cookie has that path, so links never displace each other.
- A webhook's secret opens `/api/webhooks/{its name}`. Many senders can only put it in the URL.
- Any other secret in a URL is traded for a cookie at once. A form must repeat a key that only its holder is shown.
"""

import hmac
import re
import secrets
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import HTTPException, Request, Response

from reach_console.addresses import here, is_api, path_of, redirect
from reach_console.links import Links
from reach_console.site import site_of
from reach_core.extend import Host, Records

_PUBLIC = re.compile(r"/sign-in|/static/[\w.]+")
_GRANTED = re.compile(r"/review/([0-9a-f]{24})(/.*)?")
_WEBHOOKS = "/api/webhooks/"
_SESSION_LASTS = 30 * 86_400
_GRANT_COOKIE = "reach_grant"


@dataclass(frozen=True)
class Visitor:
    form_key: str
    """What its forms must carry. It is empty for a Bearer header, which needs none."""
    only_call: str | None = None
    """The call that a grant is for, or `None` for a holder of the token."""

    def may_act_on(self, message_id: str) -> bool:
        return self.only_call in (None, message_id)


def visitor_of(request: Request) -> Visitor:
    visitor: Visitor = request.state.visitor
    return visitor


async def admit(request: Request) -> Response | None:
    """Note who the visitor is, or return the redirect that drops a secret from the URL, or raise a 401."""
    path, query = path_of(request), request.query_params
    if _PUBLIC.fullmatch(path):
        return None
    if path.startswith(_WEBHOOKS):
        _check_sender(request, path.removeprefix(_WEBHOOKS))
        return None
    call = granted[1] if (granted := _GRANTED.fullmatch(path)) else None
    if request.method == "GET" and not is_api(request) and ("token" in query or "grant" in query):
        return await _trade(request, call)
    if roles := [role for role in (await _operator(request), await _guest(request, call)) if role]:
        request.state.roles, request.state.visitor = roles, roles[0]
        return None
    if is_api(request):
        raise HTTPException(401, "send the console's token as `Authorization: Bearer`", {"WWW-Authenticate": "Bearer"})
    raise HTTPException(401, "This link has expired or is incomplete. You can still sign in." if call else "")


def claim_form(request: Request, form_key: str) -> bool:
    """Whether the form was made for this visitor. One made for a link keeps the link's rights after a sign-in."""
    for role in request.state.roles:
        if not role.form_key or _same(form_key, role.form_key):
            request.state.visitor = role
            return True
    return False


def is_token(request: Request, given: str) -> bool:
    return _same(given.strip(), site_of(request).token)


async def begin_session(request: Request, response: Response) -> None:
    """A browser that is signed in keeps its session, and with it the forms in its other tabs."""
    if await _current_session(request):
        return
    session = _session(request, f"{int(time.time()) + _SESSION_LASTS}.{secrets.token_hex(8)}")
    _set_cookie(request, response, _session_cookie(request), session, "/", _SESSION_LASTS)


async def end_session(request: Request, response: Response) -> None:
    if session := await _current_session(request):
        signed_out = _signed_out(request)
        await signed_out.put(session.rpartition(".")[0], b"1")
        for name in await signed_out.names():
            if _has_expired(name):
                await signed_out.put(name, None)
    _set_cookie(request, response, _session_cookie(request), "", "/", 0)


async def _trade(request: Request, call: str | None) -> Response:
    site, response = site_of(request), redirect(request, here(request))
    if is_token(request, request.query_params.get("token", "")):
        await begin_session(request, response)
    if call and await Links(site.reach).verify(call, grant := request.query_params.get("grant", "")):
        _set_cookie(request, response, _GRANT_COOKIE, grant, f"/review/{call}", int(site.settings.link_lifetime) + 1)
    return response


def _bearer(request: Request) -> str:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    return bearer.strip() if scheme.lower() == "bearer" else ""


def _check_sender(request: Request, name: str) -> None:
    webhook = site_of(request).settings.webhooks.get(name)
    given = request.query_params.get("secret") or _bearer(request)
    if not webhook or not webhook.secret or not _same(given, webhook.secret.get_secret_value()):
        message = "there is no such webhook, or its secret is not in `?secret=` or `Authorization: Bearer`"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


async def _operator(request: Request) -> Visitor | None:
    if is_token(request, _bearer(request)):
        return Visitor("")
    if not is_api(request) and (session := await _current_session(request)):
        return Visitor(_sign(session, "form"))
    return None


async def _guest(request: Request, call: str | None) -> Visitor | None:
    grant = request.cookies.get(_GRANT_COOKIE)
    if call and grant and await Links(site_of(request).reach).verify(call, grant):
        return Visitor(_sign(site_of(request).token, f"form {call}"), call)  # the same for every link to the call
    return None


async def _current_session(request: Request) -> str | None:
    session = request.cookies.get(_session_cookie(request), "")
    name = session.rpartition(".")[0]
    if not _same(session, _session(request, name)) or _has_expired(name) or await _signed_out(request).get(name):
        return None
    return session


def _signed_out(request: Request) -> Records:
    """The names of the sessions whose cookies no longer count. Every console of the namespace shares them."""
    return Host(site_of(request).reach).records("console")


def _has_expired(name: str) -> bool:
    return int(name.partition(".")[0]) <= time.time()


def _session(request: Request, name: str) -> str:
    """`name` begins with the time at which the session expires."""
    return f"{name}.{_sign(site_of(request).token, f'session {name}')}"


def _session_cookie(request: Request) -> str:
    """Browsers share cookies between ports, so two consoles on one host need two names."""
    return f"reach_session_{request.url.port or ''}"


def _set_cookie(request: Request, response: Response, name: str, value: str, path: str, seconds: int) -> None:
    settings = site_of(request).settings
    public = urlsplit(settings.public_url or "")
    secure = request.url.scheme == "https" or (public.scheme, public.hostname) == ("https", request.url.hostname)
    # Lax, since a notice's link is followed from another site.
    response.set_cookie(name, value, seconds, path=settings.prefix + path, secure=secure, httponly=True, samesite="lax")


def _sign(secret: str, text: str) -> str:
    return hmac.digest(secret.encode(), text.encode(), "sha256").hex()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
