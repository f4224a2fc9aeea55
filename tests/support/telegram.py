"""A mock of Telegram's sendMessage that enforces the documented limits."""

from xml.etree import ElementTree

from cronwatch.channels import Telegram
from tests.support.http_server import Service

TOKEN = "7012345678:AAH-made-up-for-the-tests_0123456789a"


def build_error_response(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    return status, body | ({"parameters": parameters} if parameters else {})


def render_text(request):
    """Return the message text without its markup."""
    document = ElementTree.fromstring(f"<text>{request.json['text']}</text>")
    assert {element.tag for element in document.iter()} <= {"text", "b", "pre", "code", "a"}
    return "".join(document.itertext())


class TelegramService(Service):
    def create_channel(self, **options):
        return Telegram(**{"token": TOKEN, "chat_id": -100, "api_url": self.url} | options)

    @property
    def texts(self):
        return [render_text(request) for request in self.accepted]

    def build_response(self, request):
        if request.path != f"/bot{TOKEN}/sendMessage":
            return build_error_response(401, "Unauthorized")
        try:
            text = render_text(request)
        except ElementTree.ParseError, AssertionError:
            return build_error_response(400, "Bad Request: can't parse entities")
        if len(text.encode("utf-16-le")) > 2 * 4096 or len(request.json["text"].encode()) > 32_768:
            return build_error_response(400, "Bad Request: message is too long")
        return 200, {"ok": True, "result": {"message_id": 500 + len(self.accepted)}}
