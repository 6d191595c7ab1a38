import logging
from types import SimpleNamespace

import pytest
from pdfs import SLANTED, create_body, write_pdf

import fewrnet
from fewrnet.errors import DamagedError
from fewrnet.pdf.detection import rules
from fewrnet.pdf.detection.candidate import Candidate

LABELED = b"/Artifact <</Subtype /Watermark>> BDC BT /Mark 9 Tf 40 20 Td (Copy) Tj ET EMC"
CENTER_BOX = 0.3, 0.3, 0.7, 0.7
UPRIGHT = b"/Faint gs BT /Mark 70 Tf 110 400 Td (SPECIMEN) Tj ET"


@pytest.mark.parametrize(
    ("mark_content", "rule_name"),
    [
        (SLANTED, "large_faint_slanted_text"),
        (SLANTED.replace(b"/Faint gs", b"0 g"), "large_slanted_text_across_content"),
        (UPRIGHT, "centered_faint_keyword"),
        (LABELED, "labeled_watermark"),
    ],
    ids=["faint", "opaque", "upright", "labeled"],
)
def test_deciding_rule_is_logged(tmp_path, caplog, remover, mark_content, rule_name):
    with caplog.at_level(logging.INFO, "fewrnet"):
        (mark,) = remover.inspect(write_pdf(tmp_path / "a.pdf", create_body() + mark_content))
    assert f"mark {mark.id} by rule {rule_name}" in caplog.text


@pytest.mark.parametrize("error_type", [ZeroDivisionError, ValueError, KeyError, RuntimeError])
def test_bug_in_rule_is_not_reported_as_corrupt_input(tmp_path, monkeypatch, remover, error_type):
    def raise_error(*arguments):
        raise error_type("injected")

    monkeypatch.setattr(rules, "_classify_slanted_text", raise_error)
    input_path = write_pdf(tmp_path / "a.pdf", create_body() + SLANTED)
    with pytest.raises(fewrnet.FewrnetError, match=r"a\.pdf: internal error.*injected") as raised:
        remover.remove(input_path)
    assert raised.value.exit_code == 1 and isinstance(raised.value.__cause__, error_type)
    assert list(tmp_path.iterdir()) == [input_path]


def test_parse_error_is_reported_as_corrupt_input_without_repr(tmp_path):
    (input_path := tmp_path / "a.pdf").write_bytes(b"%PDF-1.7\nnot a document")
    with pytest.raises(DamagedError, match=r"a\.pdf: .*corrupt") as raised:
        fewrnet.inspect(input_path)
    assert "_io." not in str(raised.value)


@pytest.mark.parametrize(
    ("attributes", "kind", "is_doubtful"),
    [
        ({"is_underlay": True, "is_outermost": True}, "watermark", True),
        ({"is_underlay": True, "is_outermost": True}, "stamp", False),
        ({"is_underlay": True, "is_outermost": True, "box": CENTER_BOX}, "watermark", False),
        ({"is_outermost": True}, "watermark", False),
        ({"text": "II", "text_height": 0.5, "box": CENTER_BOX}, "watermark", True),
        ({"text": "ACME", "text_height": 0.2, "box": CENTER_BOX}, "watermark", False),
        ({"text": "A style demo", "text_height": 0.05}, "watermark", True),
        ({"text": "A style demo", "text_height": 0.05, "is_outermost": True}, "watermark", False),
    ],
)
def test_parts_of_figures_and_titles_are_doubtful_despite_high_network_score(attributes, kind, is_doubtful):
    candidate = Candidate(1, None, **{"box": (0.1, 0.1, 0.4, 0.3)} | attributes)
    features = SimpleNamespace(is_visible=True, is_faint=True, crosses_content=True, network_score=0.99, kind=kind)
    assert rules.classify_candidate(candidate, False, features).is_doubtful == is_doubtful
