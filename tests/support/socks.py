"""A loopback SOCKS5 proxy that forwards every connection to one test server."""

import socketserver
import threading

from tests.support.proxy import Link


class SocksProxy(socketserver.ThreadingTCPServer):
    """`behavior` is "forward", "hang" or "disconnect". `handshakes` has each CONNECT request."""

    daemon_threads = True

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), None)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.behavior, self.handshakes, self.logins = "forward", [], []
        self._target_port = target_port
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, client, address):
        methods = client.recv(512)[2:]
        if self.behavior == "hang":
            client.recv(1)
        if self.behavior != "forward":
            return
        client.sendall(b"\5\2" if 2 in methods else b"\5\0")
        if 2 in methods:
            self.logins.append(client.recv(512))
            client.sendall(b"\1\0")
        self.handshakes.append(client.recv(512))
        client.sendall(b"\5\0\0\1" + bytes(6))
        Link(client.dup(), self._target_port)

    def shutdown_request(self, client):
        client.close()  # a shutdown would also end the duplicate

    def __exit__(self, *exception_info):
        self.shutdown()
        self.server_close()
