from dataclasses import fields

import pytest

from fewrnet import Options
from fewrnet.errors import UsageError
from fewrnet.options import OPTION_SPECS


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"pages": "0"}, "pages .* got '0'"),
        ({"pages": "3-2"}, "pages .* got '3-2'"),
        ({"pages": "a"}, "pages .* got 'a'"),
        ({"pages": ""}, "pages .* got ''"),
        ({"region": (0.5, 0, 0.2, 1)}, "region .* got 0.5,0,0.2,1"),
        ({"region": (0, 0, 100, 100)}, "region .* got 0,0,100,100"),
        ({"region": (0, 0, float("nan"), 1)}, "region .* got 0,0,nan,1"),
        ({"also": [(1, (0, 0, 2, 1))]}, "also .* got 0,0,2,1"),
        ({"erase": [("0", (0, 0, 1, 1))]}, "pages in erase .* got '0'"),
        ({"protect": (0, 0, 1, 1)}, "protect must be a list"),
        ({"color": "red"}, "color .* got 'red'"),
        ({"min_confidence": 80}, "min_confidence .* got '80'"),
        ({"method": "object,magic"}, "method .* got 'magic'"),
        ({"kind": "logo"}, "kind .* got 'logo'"),
        ({"text": " "}, "text must"),
        ({"keep": "a", "only": "a"}, "keep and only .* got a"),
    ],
)
def test_invalid_value_raises_error_that_names_it(values, message):
    with pytest.raises(UsageError, match=message):
        Options(**values)


@pytest.mark.parametrize("arguments", [{"region": "0,0,1"}, {"region": ""}, {"also": ["0,0,1,1"]}, {"also": ["1:a"]}])
def test_from_arguments_rejects_malformed_box(arguments):
    with pytest.raises(UsageError):
        Options.from_arguments(**arguments)


def test_command_line_values_round_trip():
    options = Options.from_arguments(
        pages="2-", region="0.1,0.2,0.3,0.4", also=["2:0.5,0.5,0.75,0.75"], text=["a b", "c"], keep=None, compare=True
    )
    assert options.to_arguments() == [
        "--pages=2-",
        "--region=0.1,0.2,0.3,0.4",
        "--also=2:0.5,0.5,0.75,0.75",
        "--text=a b",
        "--text=c",
        "--compare",
    ]


def test_page_ranges_and_zero_confidence_are_recorded():
    options = Options.from_arguments(also=["2:0,0,1,1"], erase=["1,3-:0,0,1,1"], min_confidence="0", color="#aabbcc")
    assert options.to_json() == {
        "also": [[2, [0, 0, 1, 1]]],
        "erase": [["1,3-", [0, 0, 1, 1]]],
        "color": "AABBCC",
        "min_confidence": 0,
    }
    assert Options(**options.to_json()) == options


def test_password_is_never_recorded_or_printed():
    options = Options(password="secret", overwrite=True)
    assert (options.to_json(), options.to_arguments()) == ({}, [])
    assert "secret" not in repr(options)


def test_every_option_is_documented():
    assert list(OPTION_SPECS) == [option.name for option in fields(Options)]
    assert [name for name in OPTION_SPECS if f" {name}: " not in Options.__doc__] == []
