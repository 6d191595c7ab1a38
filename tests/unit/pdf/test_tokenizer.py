import pikepdf
from hypothesis import given
from hypothesis import strategies as st

from fewrnet.pdf.content.operator_count import estimate_operator_count
from fewrnet.pdf.content.tokenizer import count_operators, iterate_operators, parse_text_operands

STATEMENTS = [
    b"q 1 0 0 1 20.5 30.5 cm /gs gs /f Do Q",
    b"1 2 m 3 4 l 5 6 7 8 9 9 c h S",
    b"0 0 9 9 re W n",
    b"BT /F1 9 Tf 1 0 0 1 60 790 Tm (the film was 9 mm) Tj [(a)-20<4F>]TJ T* ET",
]


@given(st.lists(st.tuples(st.binary(max_size=30), st.sampled_from(["Tj", "'"])), max_size=8))
def test_tokenizer_parses_what_qpdf_writes(expected):
    content = pikepdf.unparse_content_stream([([pikepdf.String(text)], name) for text, name in expected])
    operators = [operator for operator in iterate_operators(content) if operator.name]
    assert [(parse_text_operands(operator.operands)[0], operator.name.decode()) for operator in operators] == expected


@given(st.binary(max_size=200))
def test_operator_ranges_are_contiguous(content):
    operators = list(iterate_operators(content))
    previous_ends = [0, *(operator.end for operator in operators)]
    assert [operator.start for operator in operators] == previous_ends[: len(operators)]


@given(
    st.lists(st.sampled_from([b"q 1 2 m ", b"(a) Tj ", b"%(\n", b"BI /W 1 /H 1 ID ( EI ", b"/N Do ", b"("]), max_size=6)
)
def test_count_equals_number_of_operators(chunks):
    content = b"".join(chunk * 700 for chunk in chunks)
    assert abs(count_operators(content, 10**6) - len(list(iterate_operators(content)))) <= 1


@given(st.lists(st.sampled_from(STATEMENTS), max_size=30))
def test_estimate_is_a_close_lower_bound(statements):
    content = b"   " + b"\n".join(statements * 50) + b"\n"
    count = count_operators(content, 10**9) - 1  # The end of the content counts as an operator.
    assert 0.7 * count - 2 <= estimate_operator_count(content, 10**9) <= count


def test_estimate_ignores_data_of_inline_image():
    assert estimate_operator_count(b"   q BI /W 99 /H 1 /BPC 8 /CS /RGB ID " + b" f " * 99 + b" EI Q", 10**9) == 1
