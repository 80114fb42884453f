import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pipeline_lib.data.wordnet import fetch_wordnet


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CGCL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def wordnet():
    fetch_wordnet(None)


@pytest.fixture(scope="session")
def thesaurus(wordnet):
    from pipeline_lib.data.thesaurus import Thesaurus

    return Thesaurus(None)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests[self.path] += 1
        content = self.server.files.get(self.path)
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.send_response(404 if content is None else 503 if fault == "busy" else 200)
        content = content or b""
        self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/octet-stream")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"cut": content[: len(content) // 2], "corrupt": content[::-1]}.get(fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Serves `files` on the loopback interface. Each of `faults` spoils one response."""
    monkeypatch.setattr("pipeline_lib.data.download.RETRY_PAUSES", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.faults, server.requests = {}, [], Counter()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
