"""A loopback TCP proxy in front of a test's database server."""

import selectors
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Link:
    """One client connection. It forwards `upload_limit` more bytes to the server, then stalls."""

    def __init__(self, client, port):
        self.client, self.server = client, socket.create_connection(("127.0.0.1", port))
        self.upload_limit = float("inf")
        self.is_open = True
        threading.Thread(target=self._forward, daemon=True).start()

    def _forward(self):
        with selectors.DefaultSelector() as selector, suppress(OSError, ValueError):
            selector.register(self.client, selectors.EVENT_READ)
            selector.register(self.server, selectors.EVENT_READ)
            while data := (source := selector.select()[0][0].fileobj).recv(65_536):
                if source is self.server:
                    self.client.sendall(data)
                    continue
                self.server.sendall(data[: min(len(data), self.upload_limit)])
                self.upload_limit -= len(data)
                if self.upload_limit < 0:
                    return
        self.close()

    def close(self):
        self.is_open = False
        for each in (self.client, self.server):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


class Proxy:
    def __init__(self, url):
        self.links = []
        self._server_port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._server_port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                self.links.append(Link(self._listener.accept()[0], self._server_port))

    def stall(self, after_bytes=0):
        """Stall the connections that are open. Later ones work."""
        for link in self.links:
            link.upload_limit = after_bytes

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for link in self.links:
            link.close()
