import pytest
from reach_webhook.chats import DingTalk, Feishu, Slack, WeCom
from reach_webhook.standard import StandardWebhook

from reach_core.testing import EscalatorContract


@pytest.fixture
def service(request):
    return request.cls.escalator_class.name


class TestStandardWebhook(EscalatorContract):
    escalator_class = StandardWebhook


class TestSlack(EscalatorContract):
    escalator_class = Slack


class TestFeishu(EscalatorContract):
    escalator_class = Feishu


class TestDingTalk(EscalatorContract):
    escalator_class = DingTalk


class TestWeCom(EscalatorContract):
    escalator_class = WeCom
