import os
import pty
import subprocess
import sys
import termios
import time
import zlib

import pdfs
import pikepdf
import pytest
from pdfs import SLANTED, add_page, create_body, create_form, write_pdf
from pikepdf import Dictionary, Name

import fewrnet
from fewrnet import Options, errors


@pytest.fixture
def input_path(tmp_path):
    return tmp_path / "a.pdf"


def write_encrypted_pdf(path, content=SLANTED, **settings):
    with pikepdf.new() as pdf:
        add_page(pdf, create_body() + content)
        pdf.save(path, encryption=pikepdf.Encryption(**{"owner": "owner", "user": "user"} | settings))


@pytest.mark.parametrize("scheme", [{"R": 6}, {"R": 4}, {"R": 3, "aes": False, "metadata": False}])
@pytest.mark.parametrize("password", ["user", "owner"])
def test_output_keeps_encryption_and_permissions(input_path, scheme, password):
    write_encrypted_pdf(input_path, allow=pikepdf.Permissions(extract=False), **scheme)
    report = fewrnet.remove(input_path, options=Options(password=password))
    assert (report.status, report.options) == ("cleaned", {})
    for key in ("user", "owner"):
        with pikepdf.open(input_path, password=key) as before, pikepdf.open(report.output, password=key) as after:
            assert (after.allow, after.encryption.R, after.owner_password_matched) == (
                before.allow,
                scheme["R"],
                key == "owner",
            )
    with pytest.raises(pikepdf.PasswordError):
        pikepdf.open(report.output)


def test_cli_reads_password_from_option_or_environment(run_cli, input_path):
    write_encrypted_pdf(input_path)
    assert "--password" in run_cli("remove", input_path, code=10, stdin=subprocess.DEVNULL).stderr
    assert "wrong" in run_cli("remove", input_path, "--password", "guess", code=10).stderr
    assert "SPECIMEN" in run_cli("inspect", input_path, env=os.environ | {"FEWRNET_PASSWORD": "user"}).stdout


def test_cli_prompts_for_password_on_terminal(input_path):
    write_encrypted_pdf(input_path)
    terminal, child_terminal = pty.openpty()
    command = [sys.executable, "-m", "fewrnet", "remove", input_path.name]
    process = subprocess.Popen(
        command,
        stdin=child_terminal,
        stdout=child_terminal,
        stderr=child_terminal,
        start_new_session=True,
        cwd=input_path.parent,
        env=os.environ | {"TERM": "dumb"},
    )
    while (
        termios.tcgetattr(child_terminal)[3] & termios.ECHO
    ):  # Input that arrives before echo is disabled is discarded.
        assert process.poll() is None
        time.sleep(0.05)
    os.write(terminal, b"user\n")
    assert process.wait(60) == 0
    terminal_output = os.read(terminal, 4000)
    assert b"Password" in terminal_output and b"user" not in terminal_output


def test_restricted_permissions_require_owner_password(input_path):
    locked = {"user": "", "allow": pikepdf.Permissions(modify_other=False)}
    write_encrypted_pdf(input_path, **locked)
    assert len(fewrnet.inspect(input_path)) == 1
    with pytest.raises(errors.LockedError, match="owner's password"):
        fewrnet.remove(input_path)
    assert fewrnet.remove(input_path, options=Options(password="owner")).status == "cleaned"
    write_encrypted_pdf(input_path, b"", **locked)
    assert (
        fewrnet.remove(input_path, options=Options(password="for another file"), overwrite=True).status == "unchanged"
    )


def test_signed_file_requires_invalidate_signatures(run_cli, input_path):
    def write_signed_pdf(content):
        with pikepdf.new() as pdf:
            add_page(pdf, content)
            signature = Dictionary(Type=Name.Sig, ByteRange=[0, 1, 2, 3], Contents=b"\0")
            pdf.Root.AcroForm = Dictionary(Fields=[Dictionary(T="all", Kids=[Dictionary(FT=Name.Sig, V=signature)])])
            pdf.save(input_path)

    write_signed_pdf(create_body() + SLANTED)
    assert "signed" in run_cli("remove", input_path, code=11).stderr
    assert list(input_path.parent.iterdir()) == [input_path]
    assert "no longer valid" in run_cli("remove", input_path, "--invalidate-signatures").stderr
    write_signed_pdf(create_body())
    assert fewrnet.remove(input_path, overwrite=True).status == "unchanged"


@pytest.mark.parametrize(
    "corrupt_data",
    [
        lambda data: b"HTTP junk\r\n" * 9 + data,
        lambda data: data.replace(b"startxref\n", b"startxref\n1"),
        lambda data: data[:-7],
    ],
)
def test_recoverable_corruption_is_repaired(input_path, corrupt_data):
    input_path.write_bytes(
        corrupt_data(
            write_pdf(input_path, b"Q Q 1 cm nonsense " + create_body() + SLANTED + b"EMC (never ends").read_bytes()
        )
    )
    assert "SPECIMEN" not in pdfs.extract_text(fewrnet.remove(input_path).output)


def test_truncated_file_is_rejected(input_path):
    input_path.write_bytes(write_pdf(input_path, create_body() + SLANTED, create_body(1) + SLANTED).read_bytes()[:-900])
    with pytest.raises(errors.DamagedError, match=r"a\.pdf: .*truncated"):
        fewrnet.remove(input_path)


def create_nested_forms(pdf, depth, calls):
    inner = create_form(pdf, b"0 0 9 9 re f")
    for _ in range(depth):
        inner = create_form(pdf, b"/F Do " * calls, XObject=Dictionary(F=inner))
    return inner


def create_mutually_recursive_forms(pdf):
    forms = pdf.make_indirect(Dictionary())
    for index in range(12):
        forms[f"/F{index}"] = create_form(pdf, b" ".join(b"/F%d Do" % other for other in range(12)), XObject=forms)
    return forms.F0


def create_decompression_bomb(pdf):
    compressor, stream = zlib.compressobj(1), create_form(pdf, b"")
    data = b"".join(compressor.compress(bytes(10**7)) for _ in range(27)) + compressor.flush()
    stream.write(zlib.compress(data), filter=[Name.FlateDecode, Name.FlateDecode])
    return stream


@pytest.mark.parametrize(
    ("create_xobject", "cause"),
    [
        (create_mutually_recursive_forms, "operators"),
        (lambda pdf: create_nested_forms(pdf, 60, 1), "nested"),
        (lambda pdf: create_nested_forms(pdf, 30, 4), "operators"),
        (create_decompression_bomb, "expands"),
        (lambda pdf: pdf.make_stream(b"", Subtype=Name.Image, Width=10**5, Height=10**5), "megapixels"),
    ],
)
def test_input_exceeding_limit_is_rejected(input_path, create_xobject, cause):
    with pikepdf.new() as pdf:
        add_page(pdf, b"/F Do " + SLANTED, XObject=Dictionary(F=create_xobject(pdf)))
        pdf.save(input_path, stream_decode_level=pikepdf.StreamDecodeLevel.none)
    with pytest.raises(errors.LimitError, match=cause):
        fewrnet.remove(input_path)


def test_oversized_page_is_rejected(input_path):
    with pikepdf.new() as pdf:
        add_page(pdf, SLANTED).MediaBox = [0, 0, 10**7, 10**7]
        pdf.save(input_path)
    with pytest.raises(errors.LimitError, match="points"):
        fewrnet.remove(input_path)


@pytest.mark.parametrize("revision", [3, 4, 6])
def test_password_may_contain_accents(tmp_path, revision):
    with pikepdf.open(write_pdf(tmp_path / "open.pdf", create_body() + SLANTED)) as pdf:
        encryption = pikepdf.Encryption(user="pässé", owner="öwn", R=revision, aes=revision > 3, metadata=revision > 3)
        pdf.save(tmp_path / "locked.pdf", encryption=encryption)
    assert fewrnet.remove(tmp_path / "locked.pdf", options=Options(password="öwn")).status == "cleaned"


def test_hidden_layer_does_not_hide_mark(tmp_path):
    with pikepdf.new() as pdf:
        layer = pdf.make_indirect(Dictionary(Type=Name.OCG, Name="Cover"))
        pdf.Root.OCProperties = Dictionary(OCGs=[layer], D=Dictionary(OFF=[layer]))
        cover = b"/OC /L BDC 1 g 0 0 595 842 re f EMC"
        add_page(pdf, create_body(), SLANTED.replace(b"/Faint gs", b"0.8 g"), cover, Properties=Dictionary(L=layer))
        pdf.save(tmp_path / "a.pdf")
    assert [mark.text for mark in fewrnet.remove(tmp_path / "a.pdf").marks] == ["SPECIMEN"]


def test_explicit_conversion_mode_does_not_affect_result(tmp_path):
    input_path = write_pdf(tmp_path / "a.pdf", create_body() + SLANTED)
    with pikepdf.explicit_conversion():
        marks = fewrnet.inspect(input_path)
    assert marks and marks == fewrnet.inspect(input_path)


def test_shared_resources_are_not_copied_per_page(tmp_path):
    with pikepdf.new() as pdf:
        forms = {f"/F{number}": create_form(pdf, create_body(number, rows=30) + SLANTED) for number in range(60)}
        shared = pdf.make_indirect(pdfs.create_resources(pdf, XObject=Dictionary(forms)))
        for name in forms:
            add_page(pdf, name.encode() + b" Do").Resources = shared
        pdf.save(tmp_path / "a.pdf")
    report = fewrnet.remove(tmp_path / "a.pdf")
    with pikepdf.open(report.output) as pdf:
        assert len(report.marks) == 60 and max(len(page.Resources.XObject) for page in pdf.pages) <= 2
    assert b"SPECIMEN" not in pdfs.dump_objects(report.output)
