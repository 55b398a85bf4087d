"""A real SMTP server and a webhook on loopback, for alerts."""

import email
import email.policy
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

SECRET = "h00k-s3cret"


class Webhook:
    """It answers 500 while `broken`, and not at all until `awake` is set."""

    def __init__(self):
        self.messages, self.tries, self.broken, self.awake = [], 0, False, threading.Event()
        self.awake.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                hook.tries += 1
                hook.awake.wait()
                if works := not hook.broken:
                    hook.messages.append(message)
                self.send_response(200 if works else 500)
                self.end_headers()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://me:{SECRET}@127.0.0.1:{self.server.server_port}/{SECRET}?rto=60"

    @property
    def titles(self):
        """Each title, without the cluster's name."""
        return [message["title"].partition(": ")[2] for message in self.messages]

    def heard(self, title):
        return [m["message"] for m in self.messages if m["title"].partition(": ")[2] == title]


@pytest.fixture
def webhook():
    hook = Webhook()
    threading.Thread(target=hook.server.serve_forever, args=(0.01,), daemon=True).start()
    yield hook
    hook.awake.set()
    hook.server.shutdown()
    hook.server.server_close()


class Mailbox:
    def __init__(self, port):
        self.mails = []
        people = "from=sched@example.org&to=ops@example.org,oncall@example.org"
        self.url = f"mailto://127.0.0.1:{port}?{people}"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def mailbox():
    from aiosmtpd.controller import Controller  # which the environments of Nova and others lack

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    box = Mailbox(port)
    server = Controller(box, "127.0.0.1", port, ready_timeout=60)
    server.start()
    yield box
    server.stop()
