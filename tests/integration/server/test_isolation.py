import mimetypes
import os
import re
import signal
import subprocess
import sys

import httpx
import pytest
from fastapi.testclient import TestClient
from servers import crash_process, upload_document, wait_until

from fewrnet.batch.worker import RuntimeConfig
from fewrnet.errors import CrashError
from fewrnet.server import store
from fewrnet.server.app import create_app


@pytest.fixture
def local_client(tmp_path_factory):
    """A client of an application in this process, whose functions a test can replace."""
    app = create_app(store.DocumentStore(RuntimeConfig(), tmp_path_factory.mktemp("store")), None, "testserver")
    with TestClient(app) as client:
        yield client


def test_crash_fails_only_its_own_request(local_client, scan, monkeypatch):
    url, _ = upload_document(local_client, scan.read_bytes())
    with monkeypatch.context() as patch:
        patch.setattr(store, "run_task", crash_process)
        patch.setattr(store, "render_png", crash_process)
        crashed_url, state = upload_document(local_client, scan.read_bytes())
        assert (state["state"], state["exit_code"]) == ("failed", CrashError.exit_code)
        assert local_client.get(f"{url}/pages/1/after").json()["exit_code"] == CrashError.exit_code
    assert local_client.get(f"{url}/pages/1/after").status_code == 200
    assert local_client.put(f"{crashed_url}/choices?wait=1", json={}).json()["state"] == "done"


def test_script_type_ignores_system_registry(local_client, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    assert mimetypes.guess_type("api.js")[0] == "text/plain"
    assert local_client.get("/api.js").headers["content-type"] == "text/javascript; charset=utf-8"


def test_killed_server_leaves_no_upload(tmp_path, scan):
    (temp_directory := tmp_path / "temp").mkdir()
    command = [sys.executable, "-m", "fewrnet", "serve", "--port", "0"]
    environment = os.environ | {"TMPDIR": str(temp_directory)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment, process_group=0) as server:
        try:
            url = re.search(r"http://\S+", server.stderr.readline())[0]
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                upload_document(client, scan.read_bytes())
            assert list(temp_directory.glob("*/*/upload"))
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    wait_until(lambda: not list(temp_directory.glob("fewrnet-*")))
