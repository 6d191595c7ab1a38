import hashlib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewrnet import Mark, Options
from fewrnet.errors import UsageError
from fewrnet.selection import compute_mark_id, format_mark_identity, matches_text, select_pages, should_remove_mark

MARK = Mark("abc", 2, (0.2, 0.2, 0.6, 0.6), "stamp", "object", 0.9, "Top Secret", group="gabc")


@given(st.tuples(*[st.floats(0, 1).map(lambda edge: round(edge, 4))] * 4), st.sampled_from([None, "0a1b"]))
def test_mark_id_matches_released_formula(box, input_sha256):
    key = f"{input_sha256} model 3 {(box, 'stamp', 'network')}"
    mark_id = compute_mark_id(input_sha256, "model", 3, format_mark_identity(box, "stamp", "network"))
    assert mark_id == hashlib.sha256(key.encode()).hexdigest()[:8]


@pytest.mark.parametrize(
    ("values", "removes_confident", "removes_doubtful"),
    [
        ({}, True, False),
        ({"keep": "abc"}, False, False),
        ({"only": "abc"}, True, True),
        ({"keep": "gabc"}, False, False),
        ({"only": "gabc"}, True, True),
        ({"only": "gabc", "keep": "abc"}, False, False),
        ({"only": "abc", "keep": "gabc"}, True, True),
        ({"method": "network", "only": "abc"}, False, False),
        ({"color": "FF0000"}, False, False),
        ({"protect": [("2-", (0.1, 0.1, 0.7, 0.7))]}, False, False),
        ({"protect": [("3-", (0.1, 0.1, 0.7, 0.7))]}, True, False),
        ({"only": "xyz"}, False, False),
        ({"kind": "stamp"}, True, False),
        ({"kind": "watermark", "only": "abc"}, False, False),
        ({"text": "topsecret"}, True, True),
        ({"text": "draft", "only": "abc"}, False, False),
        ({"region": (0.1, 0.1, 0.7, 0.7)}, True, True),
        ({"region": (0.55, 0.55, 1, 1)}, True, False),
        ({"region": (0.7, 0.7, 1, 1)}, False, False),
        ({"also": [(2, (0.1, 0.1, 0.7, 0.7))], "only": "xyz"}, True, True),
        ({"also": [(1, (0.1, 0.1, 0.7, 0.7))]}, True, False),
    ],
)
def test_options_select_expected_marks(values, removes_confident, removes_doubtful):
    assert should_remove_mark(MARK, Options(**values)) == removes_confident
    assert should_remove_mark(replace(MARK, doubtful=True), Options(**values)) == removes_doubtful


def test_select_pages_sorts_and_merges_ranges():
    assert select_pages(Options(pages="9-, 1,4-6,5,20"), 10) == [1, 4, 5, 6, 9, 10]


@pytest.mark.parametrize("options", [Options(pages="4-"), Options(also=[(4, (0, 0, 1, 1))])])
def test_select_pages_rejects_missing_page(options):
    with pytest.raises(UsageError, match=r"from 1 to 3, got .*4"):
        select_pages(options, 3)


def test_exact_text_match_rejects_substring():
    assert matches_text(["top secret"], "TOPSECRET", exact=True)
    assert not matches_text(["secret"], "TOPSECRET", exact=True)
