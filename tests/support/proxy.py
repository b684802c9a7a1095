"""The network between one host and Redis, with the faults of a real one."""

import contextlib
import socket
import threading
import time
from urllib.parse import urlsplit

from admit.store.connection import _script


def is_commit(request):
    """Only the script that leases devices takes both of these keys."""
    return b":released:" in request and b":drains:" in request


def is_take(request):
    """Whether a request names the script that takes a job, which the server may not have yet."""
    return _script("job_take")[1].encode() in request


class Proxy:
    """Use `url` in place of the server's. The attributes can be changed at any time."""

    def __init__(self, redis):
        self.reply_delay = 0.0
        self.drops_reply_to = lambda request: False
        """The request is carried out, and the connection is closed in place of its reply."""
        self.holds = lambda request: False
        """The request is kept back while this is true, and then sent even if its sender left."""
        self.held = self.dropped = self.delivered_late = 0
        self.port = redis.port
        """Where new connections lead."""
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        own_port = self._listener.getsockname()[1]
        self.url = redis.url.replace(f":{urlsplit(redis.url).port}/", f":{own_port}/")
        threading.Thread(target=self._accept, daemon=True).start()

    def heal(self):
        self.reply_delay = 0.0
        self.drops_reply_to = self.holds = lambda request: False

    def close(self):
        self.heal()
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with (
            client,
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.port)) as server,
        ):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            doomed = threading.Event()
            replies = threading.Thread(target=self._pass_replies, args=[server, client, doomed])
            replies.daemon = True
            replies.start()
            with contextlib.suppress(OSError):
                self._pass_requests(client, server, doomed)
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_WR)
            replies.join()

    def _pass_requests(self, client, server, doomed):
        while request := client.recv(1 << 16):
            late = self.holds(request)
            self.held += late
            while self.holds(request):
                time.sleep(0.02)
            if self.drops_reply_to(request):
                doomed.set()
            server.sendall(request)
            self.delivered_late += late

    def _pass_replies(self, server, client, doomed):
        with contextlib.suppress(OSError):
            while reply := server.recv(1 << 16):
                if doomed.is_set() and not reply.startswith(b"-NOSCRIPT"):  # else nothing ran
                    self.dropped += 1
                    break
                time.sleep(self.reply_delay)
                client.sendall(reply)
        _hang_up(client)


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
