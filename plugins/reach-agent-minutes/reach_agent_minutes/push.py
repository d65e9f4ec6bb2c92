"""Delivery of a report. Either way can be repeated with the same key, as a retry or a crash will."""

import os
import re
import urllib.request
from hashlib import sha256
from pathlib import Path
from urllib.error import HTTPError
from uuid import uuid4

from pydantic import HttpUrl

from reach_agent_minutes.meeting import DailyReport
from reach_core import Failure

TIMEOUT = 30


def save(report: DailyReport, folder: Path, key: str) -> str:
    """Write the whole file or none of it. The key is in its name, so no other report is overwritten."""
    title = re.sub(r"\W+", "-", report.title.lower())[:50].strip("-")
    name = "-".join(str(part) for part in (report.date, title, sha256(key.encode()).hexdigest()[:10]) if part)
    path, draft = folder / f"{name}.md", folder / f".{uuid4().hex}.tmp"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(report.markdown)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return str(path)


def post(report: DailyReport, url: HttpUrl, token_env: str | None, key: str) -> str:
    """Send the report as JSON. Only the host is ever named, since the rest of such a URL is often its secret."""
    headers = {"Content-Type": "application/json", "Idempotency-Key": key}
    if token_env:
        token = os.environ.get(token_env, "").strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise Failure(f"[minutes] token_env names {token_env}, which holds no token on this worker")
        headers["Authorization"] = f"Bearer {token}"
    request = urllib.request.Request(str(url), report.model_dump_json(exclude={"pushed_to"}).encode(), headers)
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT).close()
    except HTTPError as error:
        error.close()
        passing = error.code in (408, 409, 425, 429) or error.code >= 500
        raise (ConnectionError if passing else Failure)(f"{url.host} answered the report with {error.code}") from None
    return f"{url.scheme}://{url.host}"


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would turn the POST into a GET that seems to succeed, and take the token elsewhere."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None
