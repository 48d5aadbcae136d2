"""Getting models by name. The hub's client reads its settings once, so each test is a process."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.support.models import TINY, gguf_of
from tests.support.programs import program

ASK = """
    import asyncio, sys
    from flowtea import llm
    try:
        reply = asyncio.run(llm.model(sys.argv[1]).call("The capital of France?", temperature=0))
        print(reply.model, reply.content)
    except llm.ModelError as error:
        print(type(error).__name__, error)
"""


class Hub(BaseHTTPRequestHandler):
    """Serves `server.files` as the repository tea/pot."""

    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        self.server.asked.append((self.command, path))
        if path.startswith("/api/models/tea/pot/tree/main"):
            listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]
            self.send(200, json.dumps(listing).encode())
        elif (name := path.removeprefix("/tea/pot/resolve/main/")) in files:
            etag = hashlib.sha1(name.encode()).hexdigest()
            self.send(200, files[name], {"etag": etag, "x-repo-commit": "c" * 40})
        else:
            self.send(404, b"{}", {"x-error-code": "RepoNotFound"})

    do_HEAD = do_GET

    def send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"content-length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: self.server.cut] if body.startswith(b"GGUF") else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.asked, server.cut = {}, [], None
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": tmp_path / "hub",
            "FLOWTEA_CACHE": tmp_path / "cache",
        }
        server.ask = lambda name: program(ASK, name, **settings).stdout
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_safetensors_are_converted_once_with_a_progress_bar(tmp_path):
    first = program(ASK, f"local:{TINY}", FLOWTEA_CACHE=tmp_path)
    assert "Paris" in first.stdout
    assert "Converting to GGUF" in first.stderr
    again = program(ASK, f"local:{TINY}", FLOWTEA_CACHE=tmp_path, HF_HUB_OFFLINE=1)
    assert (again.stdout, again.stderr) == (first.stdout, "")


def test_a_gguf_repository_is_used_as_it_is_and_fetched_once(hub):
    hub.files = {"pot-F16.gguf": b"big", "pot-Q4_K_M.gguf": gguf_of(TINY).read_bytes()}
    answer = hub.ask("local:tea/pot")
    assert answer.startswith("pot-Q4_K_M ")
    assert "Paris" in answer
    downloads = [path for method, path in hub.asked if method == "GET" and "resolve" in path]
    assert downloads == ["/tea/pot/resolve/main/pot-Q4_K_M.gguf"]
    hub.asked.clear()
    assert hub.ask("local:tea/pot") == answer
    assert hub.asked == []


def test_an_unclear_choice_of_file_is_left_to_the_user(hub):
    hub.files = {"pot-F16.gguf": b"a", "pot-Q2_K.gguf": b"b"}
    assert "It has pot-F16.gguf, pot-Q2_K.gguf" in hub.ask("local:tea/pot")
    assert "pot-Q2_K.gguf is not a GGUF file" in hub.ask("local:tea/pot:q2_k")


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.files = {"config.json": b'{"model_type": "gpt2"}', "model.safetensors": b"weights"}
    refusal = hub.ask("local:tea/pot")
    assert refusal.startswith("RequestError")
    assert "its architecture is 'gpt2'" in refusal
    assert "pot-GGUF" in refusal
    assert not any("safetensors" in path for _, path in hub.asked)


def test_an_unknown_repository_is_named(hub):
    assert "the hub has no tea/cup" in hub.ask("local:tea/cup")


def test_an_interrupted_download_is_an_error_and_never_a_model(hub):
    hub.files, hub.cut = {"pot.gguf": gguf_of(TINY).read_bytes()}, 1000
    assert hub.ask("local:tea/pot").startswith("NetworkError local:tea/pot: could not get tea/pot")
    hub.cut = None
    assert "Paris" in hub.ask("local:tea/pot")
