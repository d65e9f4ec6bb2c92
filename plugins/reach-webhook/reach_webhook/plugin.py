"""The hooks this package implements."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reach_core import hookimpl

if TYPE_CHECKING:
    from reach_core import Escalator


@hookimpl
def reach_escalators() -> list[type[Escalator]]:
    from reach_webhook.chats import DingTalk, Feishu, Slack, WeCom
    from reach_webhook.standard import StandardWebhook

    return [StandardWebhook, Slack, Feishu, DingTalk, WeCom]
