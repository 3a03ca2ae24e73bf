"""What the hub answers is named to the user. The hub is a server of the test's own."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from unbraid.shared import InputError
from unbraid.shared.encoders import Backbone
from unbraid.shared.hub import Pretrained


class Hub(BaseHTTPRequestHandler):
    """Serves the files of `server.folder`, or for some of their names `server.failures`."""

    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        file, failures = self.server.folder / name, self.server.failures
        status = failures.get(name) or failures.get("*") or (200 if file.is_file() else 404)
        body = file.read_bytes() if status == 200 else b""
        self.send_response(status)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.failures = tmp_path, {}
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda _: None)  # the client waits between its tries
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("fetch", [lambda model: model.file("config.json"), Pretrained.folder])
@pytest.mark.parametrize(
    ("status", "cause"),
    [(403, "access is forbidden"), (429, "too many requests"), (503, "down or overloaded")],
)
def test_a_refusal_is_named(hub, fetch, status, cause):
    hub.failures["*"] = status
    with pytest.raises(InputError, match=rf"--backbone: lab/model .*{cause}.*HTTP {status}"):
        fetch(Pretrained("lab/model", "--backbone"))


def test_a_failure_is_never_taken_for_a_file_that_a_model_lacks(hub, tiny_dinov2, monkeypatch):
    hub.folder = Path(tiny_dinov2)
    hub.failures["preprocessor_config.json"] = 429
    with pytest.raises(InputError, match="too many requests"):
        Backbone("lab/model").metadata()  # only a stored run may go without the file
    hub.failures.clear()
    fingerprint = Backbone("lab/model").fingerprint
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Backbone("lab/model").fingerprint == fingerprint
    with pytest.raises(InputError, match="cannot be reached"):
        Backbone("lab/other")
