"""A TCP proxy on loopback, in front of a Redis that the test started, that fails as a network does."""

import socket
import threading
from contextlib import suppress


class Proxy:
    """It runs in threads, so it goes on while the test's event loop is blocked."""

    def __init__(self, server):
        self._target = ("127.0.0.1", server.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self.refusing = False
        """While set, new connections are closed at once."""
        self.lost = 0
        self._lose_until, self._marker = 0, b""
        self._sockets = set()
        self._threads = []

    def __enter__(self):
        self._start(self._accept)
        return self

    def __exit__(self, *_):
        _shut(self._listener)
        self._threads[0].join()
        self._listener.close()
        self.cut()
        for thread in self._threads:
            thread.join()

    def cut(self):
        """Close every connection, wherever it is in a request or a reply."""
        for each in list(self._sockets):
            _shut(each)

    def lose_replies(self, count, to=b"Equals"):
        """Let the next requests that hold these bytes (by default, a guarded write) be applied, and then hang up."""
        self._lose_until, self._marker = self.lost + count, to

    def _start(self, work, *arguments):
        self._threads.append(thread := threading.Thread(target=work, args=arguments, daemon=True))
        thread.start()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._start(self._connect, self._listener.accept()[0])

    def _connect(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            if self.refusing:
                return
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {client, server}
            doomed = threading.Event()
            replies = threading.Thread(target=self._pass_replies, args=(server, client, doomed), daemon=True)
            replies.start()
            self._pass_requests(client, server, doomed)
            replies.join()
            self._sockets -= {client, server}

    def _pass_requests(self, client, server, doomed):
        with suppress(OSError):
            while data := client.recv(1 << 16):
                if self.lost < self._lose_until and self._marker in data:
                    doomed.set()
                server.sendall(data)
        _shut(server)

    def _pass_replies(self, server, client, doomed):
        with suppress(OSError):
            while (data := server.recv(1 << 16)) and not doomed.is_set():
                client.sendall(data)
            self.lost += bool(data)
        _shut(client)


def _shut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
