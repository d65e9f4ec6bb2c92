"""Receivers on loopback that play each service: its shapes, sizes, signature, rate and way of saying no."""

import hmac
import json
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

SECRET = "whsec_" + b64encode(b"a key that only these tests know").decode()


class Receiver:
    """`replies` holds (status, body, headers) to give instead of the next answers."""

    def __init__(self, service):
        self.service = service
        self.requests, self.accepted, self.replies, self.down = [], [], [], False
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.at, self.query = time.monotonic(), dict(parse_qsl(urlsplit(self.path).query))
                self.body = self.rfile.read(int(self.headers["content-length"]))
                self.json = json.loads(self.body)
                status, body, headers = receiver.answer(self)
                data = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.send_response(status)
                for name, value in {"content-length": len(data), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        self.server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}/hook/TOKEN?key=TOKEN"
        self.settings = {"url": self.url, "requests_per_minute": 60_000}
        self.settings |= {} if service in ("slack", "wecom") else {"secret": SECRET}
        self.thread = threading.Thread(target=self.server.serve_forever, args=[0.005])
        self.thread.start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()
        self.thread.join()

    def messages(self):
        return [json.dumps(message, ensure_ascii=False) for message in self.accepted]

    def set_down(self, down):
        self.down = down

    def answer(self, request):
        assert (request.headers["content-type"], request.query["key"]) == ("application/json", "TOKEN")
        self.requests.append(request)
        if self.replies:
            return self.replies.pop(0)
        if problem := getattr(self, self.service)(request):
            return self.reply(problem)
        self.accepted.append(request.json)
        return self.reply(0)

    def reply(self, problem):
        if self.service in ("webhook", "slack"):
            return (400, problem, {}) if problem else (200, "ok", {})
        return 200, {"code" if self.service == "feishu" else "errcode": problem}, {}

    def webhook(self, request):
        try:
            Webhook(SECRET).verify(request.body, dict(request.headers))
        except WebhookVerificationError as error:
            return str(error)
        return (self.down or len(request.body) > 20_000) and "refused"

    def slack(self, request):
        texts = [block["text"]["text"] for block in request.json["blocks"] if block["type"] == "section"]
        if not request.json["text"] or len(texts) > 50 or not all(0 < len(text) <= 3000 for text in texts):
            return "invalid_blocks"
        return self.down and "invalid_token"

    def feishu(self, request):
        message = request.json
        signed = signature(f"{message['timestamp']}\n{SECRET}", "") == message["sign"]
        if not signed or abs(int(message["timestamp"]) - time.time()) > 3600:
            return 19021
        tags = {element["tag"] for element in message["card"]["elements"]}
        if message["msg_type"] != "interactive" or tags - {"div", "action"} or len(request.body) > 20_000:
            return 9499
        if not message["card"]["header"]["title"]["content"].startswith(("Agent-Reach", "告警")):
            return 19024
        return self.down and 19022

    def dingtalk(self, request):
        stamp, kind = request.query["timestamp"], request.json["msgtype"]
        signed = signature(SECRET, f"{stamp}\n{SECRET}") == request.query["sign"]
        if self.down or not signed or abs(int(stamp) / 1000 - time.time()) > 3600:
            return 310000
        needed = {"text": {"content"}, "actionCard": {"title", "text", "singleTitle", "singleURL"}}[kind]
        return 400105 if request.json[kind].keys() != needed else len(request.body) > 20_000 and 460101

    def wecom(self, request):
        body = request.json[request.json["msgtype"]]
        if request.json["msgtype"] == "text":
            fits = len(body["content"].encode()) <= 2048
        else:
            fits = len(body["main_title"]["title"]) <= 26 and len(body["sub_title_text"]) <= 112
        return 40058 if not fits else self.down and 93000


def signature(key, text):
    return b64encode(hmac.new(key.encode(), text.encode(), "sha256").digest()).decode()


@pytest.fixture
def receiver(service, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield (receiver := Receiver(service))
    receiver.stop()
