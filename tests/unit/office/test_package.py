import random
import re

import office_files as office
import pytest

from fewrnet import FewrnetError, Options
from fewrnet.errors import DamagedError, LimitError, SignedError, UnsupportedError

SIGNATURE_TYPE = "http://schemas.openxmlformats.org/package/2006/relationships/digital-signature"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    path = tmp_path_factory.mktemp("office") / "marked.docx"
    office.create_docx(office.WORD_ART, office.TEXT_BOX_WITH_FALLBACK).save(path)
    return {name: content for name, content in office.read_parts(path).items() if "styles" not in name}


def test_signed_file_is_refused_unless_the_options_allow_it(remover, tmp_path, parts):
    origin = f'<Relationship Id="s" Type="{SIGNATURE_TYPE}/origin" Target="_xmlsignatures/origin.sigs"/>'
    signature = f'<Relationship Id="s" Type="{SIGNATURE_TYPE}/signature" Target="sig1.xml"/>'
    signature_parts = {
        "_rels/.rels": parts["_rels/.rels"].replace(b"</Relationships>", f"{origin}</Relationships>".encode()),
        "_xmlsignatures/origin.sigs": "",
        "_xmlsignatures/_rels/origin.sigs.rels": f"<Relationships>{signature}</Relationships>",
        "_xmlsignatures/sig1.xml": "<Signature/>",
    }
    path = office.write_parts(tmp_path / "signed.docx", parts | signature_parts)
    with pytest.raises(SignedError, match="--invalidate-signatures"):
        remover.remove(path)
    assert list(tmp_path.iterdir()) == [path]
    assert remover.remove(path, options=Options(invalidate_signatures=True)).notes == [
        "the digital signatures are no longer valid"
    ]


def test_encrypted_legacy_and_foreign_files_get_clear_errors(remover, tmp_path):
    (tmp_path / "legacy.doc").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504))
    manifest = "<manifest:manifest><manifest:encryption-data/></manifest:manifest>"
    encrypted_parts = {"mimetype": "application/vnd.oasis.opendocument.text", "META-INF/manifest.xml": manifest}
    office.write_parts(tmp_path / "encrypted.odt", encrypted_parts)
    office.write_parts(tmp_path / "archive.zip", {"notes.txt": "text"})
    for name, message in {"legacy.doc": "legacy DOC", "encrypted.odt": "is encrypted", "archive.zip": "ZIP"}.items():
        with pytest.raises(UnsupportedError, match=f"{name}: .*{message}"):
            remover.remove(tmp_path / name)


@pytest.mark.parametrize("limit", ["MAX_PACKAGE_ENTRIES", "MAX_PACKAGE_BYTES", "MAX_PART_BYTES"])
def test_expansion_limits_are_enforced(remover, tmp_path, parts, monkeypatch, limit):
    monkeypatch.setattr(f"fewrnet.office.package.{limit}", 5)
    with pytest.raises(LimitError, match="the limit is 5"):
        remover.inspect(office.write_parts(tmp_path / "large.docx", parts))


def test_external_entity_is_not_resolved(remover, tmp_path, parts):
    (tmp_path / "private.txt").write_text("private content")
    doctype = f'?><!DOCTYPE hdr [<!ENTITY file SYSTEM "{(tmp_path / "private.txt").as_uri()}">]>'
    header = parts["word/header1.xml"].decode().replace("?>", doctype, 1).replace("Quarterly", "&file;")
    report = remover.remove(office.write_parts(tmp_path / "entity.docx", parts | {"word/header1.xml": header}))
    assert report.status == "cleaned"
    assert office.find_parts_containing(report.output, b"private content") == []


def test_truncated_file_is_reported_as_corrupt(remover, tmp_path, parts):
    path = office.write_parts(tmp_path / "truncated.docx", parts)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(DamagedError, match=r"truncated\.docx"):
        remover.remove(path)


def test_invalid_values_and_missing_parts_never_cause_an_internal_error(remover, tmp_path, parts):
    rng, values = random.Random(0), [b'""', b'"-1"', b'"1e99"', b'"nan"', b'"../.."', b'"0"', b'"50%"']
    for _ in range(60):
        mutated = {
            name: re.sub(
                rb'(?<==)"(?!http|urn|1\.0|UTF|yes)[^"]*"', lambda match: rng.choice([match[0]] * 40 + values), data
            )
            for name, data in parts.items()
            if rng.random() > 0.03
        }
        try:
            report = remover.remove(office.write_parts(tmp_path / "mutated.docx", mutated), overwrite=True)
        except FewrnetError as error:
            assert isinstance(error, DamagedError | UnsupportedError), error
        else:
            assert report.status in ("cleaned", "unchanged")
