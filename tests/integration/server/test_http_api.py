import io
import re
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import httpx
import numpy as np
import pytest
from PIL import Image
from servers import MARKUP_NAME, run_server, run_shown_command, upload_document

from fewrnet.options import OPTION_SPECS


def test_result_equals_output_of_shown_command(client, run_cli, scan, tmp_path):
    url, state = upload_document(client, scan.read_bytes())
    assert [mark["kind"] for mark in state["marks"]] == ["watermark", "stamp"]
    for choices in (
        {},
        {"keep": [state["marks"][0]["id"]]},
        {"region": [0, 0, 1, 0.5], "also": [[1, [0.1, 0.1, 0.3, 0.3]]]},
    ):
        command = client.put(f"{url}/choices?wait=1", json=choices).json()["command"]
        assert client.get(f"{url}/result").content == run_shown_command(run_cli, tmp_path, command)


def test_page_images_exist_only_for_pages_of_document(client, scan):
    url, _ = upload_document(client, scan.read_bytes())
    assert Image.open(io.BytesIO(client.get(f"{url}/pages/1/before").content)).tobytes() == Image.open(scan).tobytes()
    assert [client.get(f"{url}/pages/{page}/after").status_code for page in (0, 1, 2)] == [404, 200, 404]


def test_changes_image_is_exact_and_keeps_single_pixels_when_small(client, scan):
    url, _ = upload_document(client, scan.read_bytes())
    result = Image.open(io.BytesIO(client.get(f"{url}/result").content))
    expected = (np.asarray(result) != np.asarray(Image.open(scan))).any(2)
    full, small = (
        Image.open(io.BytesIO(client.get(f"{url}/pages/1/changes?size={size}").content)) for size in (999, 81)
    )
    assert np.array_equal(full, expected)
    rows, columns = np.nonzero(expected)
    assert np.asarray(small)[rows * small.height // full.height, columns * small.width // full.width].all()


def test_archive_numbers_repeated_names(client, scan):
    urls, states = zip(*(upload_document(client, scan.read_bytes(), name) for name in ("a.png", "A.png")), strict=True)
    response = client.get("/api/archive", params={"id": [state["id"] for state in states]})
    archive = zipfile.ZipFile(io.BytesIO(response.content))
    assert archive.namelist() == ["a.clean.png", "A.clean (2).png"]
    assert archive.read("a.clean.png") == client.get(f"{urls[0]}/result").content


def test_delete_removes_document_and_its_files(client, scan, server_directory):
    url, state = upload_document(client, scan.read_bytes())
    assert client.delete(url).status_code == 204
    assert client.get(url).status_code == 404
    assert not list(server_directory.rglob(state["id"]))


def test_curl_uploads_file(client, scan):
    url = f"{client.base_url}api/documents?name=scan.png&wait=1"
    command = ["curl", "-sSf", "--noproxy", "*", "--data-binary", f"@{scan}", url]
    assert b'"state":"done"' in subprocess.run(command, capture_output=True, check=True).stdout


def test_invalid_requests_get_documented_errors(client, server_directory):
    url, state = upload_document(client, b"plain text")
    assert (state["state"], state["exit_code"], str(server_directory) in state["error"]) == ("failed", 4, False)
    assert client.get(f"{url}/result").status_code == 409
    assert client.put(f"{url}/choices", json={"region": [1, 1, 0, 0]}).status_code == 422
    assert client.put(f"{url}/choices", json={"overwrite": True}).status_code == 422
    assert client.put(f"{url}/choices", content=(b" " * 10**5 for _ in range(11))).status_code == 413
    connection = HTTPConnection(client.base_url.host, client.base_url.port)
    connection.request("POST", "/api/documents", headers={"Content-Length": "500000001"})
    assert connection.getresponse().status == 413


def test_openapi_lists_every_http_option(client):
    operation = client.get("/api/openapi.json").json()["paths"]["/api/documents/{document_id}/choices"]["put"]
    properties = operation["requestBody"]["content"]["application/json"]["schema"]["properties"]
    assert set(properties) == {name for name, spec in OPTION_SPECS.items() if "http" in spec.interfaces}


def test_file_name_is_escaped_in_content_disposition(client, scan):
    url, _ = upload_document(client, scan.read_bytes(), "../" + MARKUP_NAME)
    header = client.get(f"{url}/result").headers["content-disposition"]
    assert re.fullmatch(r"attachment; filename\*=utf-8''%3Cimg[\w%.]+\.clean\.pdf", header)


@pytest.mark.parametrize(
    "headers",
    [{"Host": "example.org"}, {"Host": "localhost.example.org"}, {"Origin": "http://example.org"}, {"Origin": "null"}],
)
def test_foreign_hosts_and_origins_are_rejected(client, headers):
    assert client.get("/", headers=headers).status_code == 403
    assert client.post("/api/documents", headers=headers).status_code == 403


def test_non_loopback_address_requires_token(tmp_path):
    with run_server(tmp_path, "--host", "0.0.0.0") as url:
        port, token = re.search(r":(\d+)/\?token=(.{30,})", url).groups()
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            assert [client.get(path).status_code for path in ("/", "/?token=guess", "/icon.svg")] == [401] * 3
            assert client.get("/", headers={"Authorization": f"Bearer {token}"}).status_code == 200
            assert client.get(f"/?token={token}", follow_redirects=True).status_code == 200


def test_concurrent_uploads_give_identical_results(client, scan):
    def clean_scan(_):
        return client.get(upload_document(client, scan.read_bytes())[0] + "/result").raise_for_status().content

    with ThreadPoolExecutor(20) as executor:
        assert len(set(executor.map(clean_scan, range(20))) - {scan.read_bytes()}) == 1
