import functools
import http.server
import threading

import pytest


@pytest.fixture
def server_factory():
    """Return a function that serves a directory on loopback and returns its URL."""
    servers = []

    def start_server(directory):
        handler_class = http.server.SimpleHTTPRequestHandler
        server = http.server.HTTPServer(
            ("127.0.0.1", 0), functools.partial(handler_class, directory=directory)
        )
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}/"

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()
