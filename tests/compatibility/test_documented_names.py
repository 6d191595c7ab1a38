"""Every Python name, command and option that the user docs give exists.

The literal tables hold what the docs of release 0.5.0 gave, so deleting a name from the docs does not release it.
"""

import inspect
import pkgutil
import re
from functools import cache

import numpy as np
import pytest
from stored_files import DATA_DIRECTORY, MODEL_PATH, REPOSITORY_ROOT, run_fewrnet

import fewrnet
from fewrnet import errors

USER_DOC_PATHS = [
    REPOSITORY_ROOT / "README.md",
    *sorted(path for path in REPOSITORY_ROOT.glob("docs/*.md") if path.name != "architecture.md"),
]
OPTION_PATTERN = r"(?<![\w#-])--[a-z][a-z-]*"
OTHER_PROGRAMS_OPTIONS = {
    "--compile",
    "--python-version",
    "--only-binary",
    "--no-index",
    "--fraction",
    "--address",
    "--data-binary",
    "--group",
    "--head",
    "--include-dashboard",
    "--redo-ocr",
    "--shm-size",
}
OCRMYPDF_PLUGIN_OPTIONS = {"--remove-watermarks", "--remove-visible-watermarks"}
COMMAND_OPTIONS = {
    "remove": "-o --output --overwrite --pages --region --also --kind --text --keep --only --same-mark --password "
    "--invalidate-signatures --json --save-mask --compare --model --device --jobs --ray",
    "inspect": "--pages --same-mark --password --json --model --device --jobs --ray",
    "serve": "--host --port --token --no-browser --model --device",
    "adapt": "-o --output --pairs --mark --pages --minutes --steps --route --model --seed --device --overwrite",
    "material": "--material",
    "train": "--minutes --steps --preset --data --seed --start-from --width --size --batch --learning-rate "
    "--high-frequency-penalty --device --save-minutes --validation-batches --material",
    "export": "-o --output --overwrite",
    "dataset": "--train --test --size --seed --photos --pages --mark --material",
    "evaluate": "--json --sheet --size --limit --without --languages --device --overwrite",
    "experiments": "--scale --steps --device --material",
}
EXIT_CODES = {
    "FewrnetError": 1,
    "UsageError": 2,
    "InputError": 3,
    "UnsupportedError": 4,
    "DamagedError": 5,
    "LimitError": 6,
    "OutputError": 7,
    "SetupError": 8,
    "CrashError": 9,
    "LockedError": 10,
    "SignedError": 11,
}
ATTRIBUTES = {
    "Report": "input output status pages marks left notes error exit_code input_sha256 output_sha256 model options",
    "Mark": "id page box kind method confidence doubtful text content_may_be_missing seconds",
    "Result": "image mask marks left",
}
KEYWORDS = {
    "Options": "pages region also kind text keep only password save_mask compare overwrite invalidate_signatures",
    "Remover": "model device threads",
}


@cache
def list_options(*command):
    help_text = run_fewrnet(*command, "--help")
    return set(re.findall(r"(?:^  |, | / )(--?[a-z][a-z-]*)", help_text, re.MULTILINE))


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_keeps_released_options(command):
    assert set(COMMAND_OPTIONS[command].split()) - list_options(command) == set()


@pytest.mark.parametrize("path", USER_DOC_PATHS, ids=lambda path: path.name)
def test_documented_commands_and_options_exist(path):
    text = path.read_text(encoding="utf-8")
    for command, arguments in re.findall(r"(?:^|`|\$ )fewrnet ([a-z]+)([^`|#\n]*)", text, re.MULTILINE):
        if command in COMMAND_OPTIONS or f"`fewrnet {command}" in text:  # A line of prose may begin with "fewrnet".
            assert set(re.findall(OPTION_PATTERN, arguments)) - list_options(command) == set(), command
    known_options = list_options().union(
        *map(list_options, COMMAND_OPTIONS), OTHER_PROGRAMS_OPTIONS, OCRMYPDF_PLUGIN_OPTIONS
    )
    assert set(re.findall(OPTION_PATTERN, text)) - known_options == set()


def test_ocrmypdf_plugin_keeps_released_options():
    from argparse import ArgumentParser
    from importlib.metadata import entry_points

    parser = ArgumentParser()
    entry_points(group="ocrmypdf")["fewrnet"].load().add_options(parser)
    assert vars(parser.parse_args(list(OCRMYPDF_PLUGIN_OPTIONS))) == {
        "remove_watermarks": True,
        "remove_visible_watermarks": True,
    }


@pytest.mark.parametrize("path", USER_DOC_PATHS, ids=lambda path: path.name)
def test_documented_python_names_exist(path):
    for name in re.findall(r"(?<![\w/.-])fewrnet(?:\.\w+)+", path.read_text(encoding="utf-8")):
        if not name.endswith((".onnx", ".py")):
            pkgutil.resolve_name(name)


@pytest.mark.parametrize(("name", "exit_code"), EXIT_CODES.items())
def test_error_class_keeps_exit_code(name, exit_code):
    assert issubclass(getattr(errors, name), fewrnet.FewrnetError)
    assert getattr(errors, name).exit_code == exit_code


@pytest.mark.parametrize("name", KEYWORDS)
def test_constructor_keeps_released_keywords(name):
    assert set(KEYWORDS[name].split()) - set(inspect.signature(getattr(fewrnet, name)).parameters) == set()


def test_results_keep_released_attributes(tmp_path):
    input_path = DATA_DIRECTORY / "batch-1/input/text.pdf"
    report = fewrnet.remove(input_path, tmp_path / "output.pdf", fewrnet.Options(kind="watermark"))
    (mark,) = fewrnet.inspect(input_path)
    result = fewrnet.Remover(MODEL_PATH, threads=1).clean(np.full((64, 64, 3), 255, np.uint8))
    for class_name, instance in (("Report", report), ("Mark", mark), ("Result", result)):
        assert isinstance(instance, getattr(fewrnet, class_name))
        assert [name for name in ATTRIBUTES[class_name].split() if not hasattr(instance, name)] == []
