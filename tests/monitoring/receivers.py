"""A chat and a mail server on loopback, and the shipped Alertmanager settings with those in."""

import contextlib
import email
import http.server
import json
import socketserver
import threading
from email import policy


class Webhook(http.server.BaseHTTPRequestHandler):
    """At /slack it answers as Slack does, which refuses a message that has nothing to show."""

    def do_POST(self):
        notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.alerts += notice.get("alerts", [])
        self.server.chat += notice.get("attachments", [])
        refused = self.path == "/slack" and not notice.keys() & {"text", "blocks", "attachments"}
        refused = refused or self.server.refuses
        self.send_response(400 if refused else 200)
        self.end_headers()
        self.wfile.write(b"no_text" if refused else b"ok")


class MailServer(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.startswith(b"RCPT"):
                self.server.recipients.append(line.decode().split(":")[1].strip("<>\r\n"))
            if line.startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                letter = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.letters.append(email.message_from_bytes(letter, policy=policy.default))
            self.wfile.write(b"221 bye\r\n" if line.startswith(b"QUIT") else b"250 ok\r\n")


@contextlib.contextmanager
def serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.address = "{}:{}".format(*server.server_address)
        server.alerts, server.chat, server.recipients, server.letters = [], [], [], []
        server.refuses = False
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()


def fill_in(file, webhook, mail):
    """Edit `alertmanager.yml` as an admin would, and shorten its pause."""
    text = file.read_text()
    for old, new in {
        "https://chat.lab.example/hooks/admit": f"http://{webhook.address}/slack",
        "mail.lab.example:587": f"{mail.address}\n  smtp_require_tls: false",
        "@lab.example": "@lab.test",
        "group_interval: 5m": "group_interval: 2s",
    }.items():
        assert old in text
        text = text.replace(old, new)
    file.write_text(text)
