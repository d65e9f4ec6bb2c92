"""The bots of Slack, Feishu, DingTalk and WeCom: the shape of each one's message, its signature and its errors."""

from __future__ import annotations

import hmac
import html
import re
import time
from abc import abstractmethod
from base64 import b64encode
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel

from reach_core import Notice
from reach_webhook.sender import NotAccepted, Post, Sender
from reach_webhook.settings import ChatSettings, SignedChatSettings, SignedSettings
from reach_webhook.summary import Summary, summarise

if TYPE_CHECKING:
    import httpx2

_OPEN = "Open in the console"


class _Chat(Sender):
    Settings: ClassVar[type[BaseModel]] = ChatSettings

    def __init__(self, settings: ChatSettings) -> None:
        super().__init__(settings)
        self._keyword = settings.keyword
        self._secret = settings.secret if isinstance(settings, SignedSettings) else None

    def compose(self, notices: list[Notice]) -> Post:
        return self.render(summarise(self._keyword, notices))

    @abstractmethod
    def render(self, summary: Summary) -> Post: ...


class Slack(_Chat):
    """Posts to a Slack incoming webhook."""

    name = "slack"
    requests_per_minute = 60

    def render(self, summary: Summary) -> Post:
        texts: list[dict[str, Any]] = [{"type": "plain_text", "text": summary.title, "emoji": False}]
        for item in summary.items:
            # A link, since a button shows a warning unless its app has an endpoint for clicks.
            action = f"<{_escaped(item.url)}|{_OPEN}>" if item.url else f"`{_escaped(item.command)}`"
            texts.append({"type": "plain_text", "text": item.text, "emoji": False})
            texts.append({"type": "mrkdwn", "text": action, "verbatim": True})
        blocks = [{"type": "section", "text": text} for text in texts]
        fallback = _escaped(f"{summary.title}\n{summary.items[0].text}")
        return Post.of({"text": fallback, "blocks": blocks, "unfurl_links": False, "unfurl_media": False})

    def check(self, response: httpx2.Response) -> None:
        if response.status_code in (400, 403, 404) and re.fullmatch(r"[a-z]+(_[a-z]+)+", response.text):
            raise NotAccepted(f"HTTP {response.status_code}: {response.text}")
        super().check(response)


class _ChatWithErrorCodes(_Chat):
    """Answers HTTP 200 whatever happens, with the outcome as a number in the body."""

    code_field: ClassVar[str] = "errcode"
    pauses: ClassVar[dict[int, float]]
    """The codes that mean too many requests, and how long each lasts."""
    meanings: ClassVar[dict[int, str]]

    def check(self, response: httpx2.Response) -> None:
        super().check(response)
        try:
            code = int(response.json()[self.code_field])
        except (ValueError, LookupError, TypeError):
            raise NotAccepted(f"the answer is not one of {self.name}'s: check the URL") from None
        if code:
            meaning = "too many messages" if code in self.pauses else self.meanings.get(code, "refused")
            raise NotAccepted(f"{self.code_field} {code}: {meaning}", pause=self.pauses.get(code, 0))


class Feishu(_ChatWithErrorCodes):
    """Posts to a custom bot of Feishu or Lark."""

    name = "feishu"
    Settings: ClassVar[type[BaseModel]] = SignedChatSettings
    requests_per_minute = 100
    code_field = "code"
    pauses: ClassVar = {11232: 60}
    meanings: ClassVar = {19021: "check `secret`", 19022: "this IP address is not allowed", 19024: "check `keyword`"}

    def render(self, summary: Summary) -> Post:
        elements: list[dict[str, Any]] = []
        for item in summary.items:
            elements.append({"tag": "div", "text": _plain(f"{item.text}\n{item.command}".strip())})
            if item.url:
                button = {"tag": "button", "type": "primary", "text": _plain(_OPEN), "url": item.url}
                elements.append({"tag": "action", "actions": [button]})
        # A bot that demands a keyword looks for it in the card's title.
        card = {"header": {"title": _plain(summary.title)}, "elements": elements}
        message = {"msg_type": "interactive", "card": card}
        if self._secret:
            now = str(int(time.time()))
            message |= {"timestamp": now, "sign": _sign(key=f"{now}\n{self._secret.get_secret_value()}", text="")}
        return Post.of(message)


class DingTalk(_ChatWithErrorCodes):
    """Posts to a custom robot of DingTalk."""

    name = "dingtalk"
    Settings: ClassVar[type[BaseModel]] = SignedChatSettings
    requests_per_minute = 20
    pauses: ClassVar = {410100: 600, 130101: 600, 660026: 600}
    meanings: ClassVar = {310000: "check `secret`, `keyword` and the allowed IP addresses", 460101: "too long"}

    def render(self, summary: Summary) -> Post:
        if summary.link:
            text = f"{summary.title}\n\n{summary.items[0].text}"
            card = {"title": summary.title, "text": text, "singleTitle": _OPEN, "singleURL": summary.link}
            post = Post.of({"msgtype": "actionCard", "actionCard": card})
        else:
            post = Post.of({"msgtype": "text", "text": {"content": summary.as_text(8000)}})
        if self._secret:
            now, secret = str(int(time.time() * 1000)), self._secret.get_secret_value()
            post.query = {"timestamp": now, "sign": _sign(key=secret, text=f"{now}\n{secret}")}
        return post


class WeCom(_ChatWithErrorCodes):
    """Posts to a group robot of WeCom."""

    name = "wecom"
    requests_per_minute = 20
    pauses: ClassVar = {45009: 60}
    meanings: ClassVar = {93000: "check the key in the URL", 40058: "too long"}

    def render(self, summary: Summary) -> Post:
        if not summary.link:
            return Post.of({"msgtype": "text", "text": {"content": summary.as_text(2048)}})
        card = {
            "card_type": "text_notice",
            "main_title": {"title": _shortened(summary.title, 26)},
            "sub_title_text": _shortened(summary.items[0].text, 112),
            "card_action": {"type": 1, "url": summary.link},
        }
        return Post.of({"msgtype": "template_card", "template_card": card})


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)


def _plain(text: str) -> dict[str, str]:
    return {"tag": "plain_text", "content": text}


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 1] + "…"


def _sign(*, key: str, text: str) -> str:
    return b64encode(hmac.digest(key.encode(), text.encode(), "sha256")).decode()
