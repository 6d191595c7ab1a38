"""No command of the base install, nor the plug-in, opens a network socket. strace also sees native code."""

import re
import subprocess
import sys

import pdfs
import pikepdf
import pytest

FEWRNET = [sys.executable, "-m", "fewrnet"]
OCRMYPDF = [sys.executable, "-m", "ocrmypdf", "--tesseract-timeout=0"]


def trace_network_sockets(command, directory):
    trace_path = directory / "trace"
    strace_command = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=socket", "--output", trace_path]
    subprocess.run([*strace_command, *command], cwd=directory, check=True, capture_output=True)
    return re.findall(r"socket\((AF_INET6?)", trace_path.read_text())


def test_strace_detects_socket_in_child_process(tmp_path):
    child_script = "import socket; socket.socket()"
    assert trace_network_sockets(["sh", "-c", f'"{sys.executable}" -c "{child_script}"; true'], tmp_path) == ["AF_INET"]


@pytest.mark.parametrize(
    "command",
    [
        [*FEWRNET, "--version"],
        [*FEWRNET, "inspect", "in/scan.pdf"],
        [*FEWRNET, "remove", "in", "--compare"],
        [*OCRMYPDF, "--remove-watermarks", "in/scan.pdf", "out.pdf"],
        [*OCRMYPDF, "--remove-visible-watermarks", "in/scan.pdf", "out.pdf"],
    ],
    ids=lambda command: " ".join(command[2:]),
)
def test_command_opens_no_network_socket(tmp_path, sample, command):
    (directory := tmp_path / "in").mkdir()
    for suffix in ("png", "jpg", "tif", "webp"):
        sample.marked.save(directory / f"a.{suffix}")
    pdfs.write_pdf(directory / "typeset.pdf", pdfs.create_body() + pdfs.SLANTED)
    with pikepdf.new() as pdf:
        pdfs.add_page(
            pdf, b"595 0 0 842 0 0 cm /I Do", XObject=pikepdf.Dictionary(I=pdfs.create_image(pdf, sample.marked))
        )
        pdf.save(directory / "scan.pdf")
    assert trace_network_sockets(command, tmp_path) == []
