import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "the cache"


@pytest.fixture
def files(tmp_path):
    (tmp_path / "mes données").mkdir()
    return tmp_path / "mes données"


@pytest.fixture
def server(files, monkeypatch):
    """Serves `files` on loopback, after failing as many requests as `outages` says."""
    state = SimpleNamespace(requests=[], outages=0)

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            if len(state.requests) <= state.outages:
                self.send_error(503)
            else:
                super().do_GET()

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=files)) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{running.server_port}/"
        yield state
        running.shutdown()
