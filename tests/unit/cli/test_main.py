import logging
import signal

import pytest
from typer.testing import CliRunner

import fewrnet.cli
from fewrnet.cli import application
from fewrnet.options import OPTION_SPECS, format_flag


@pytest.fixture(autouse=True)
def restore_process_state(monkeypatch):
    handler, package_logger = signal.getsignal(signal.SIGTERM), logging.getLogger("fewrnet")
    monkeypatch.setattr(package_logger, "handlers", [])
    yield
    signal.signal(signal.SIGTERM, handler)
    package_logger.setLevel(logging.NOTSET)


def get_help_words(command_name):
    return CliRunner().invoke(application.app, [command_name, "--help"]).stdout.replace(",", " ").split()


@pytest.mark.parametrize("command_name", application.COMMANDS)
def test_command_has_verbosity_options(command_name):
    assert {"-v", "--verbose", "-q", "--quiet"} <= set(get_help_words(command_name))


@pytest.mark.parametrize("command_name", ["remove", "inspect"])
def test_command_has_flag_for_each_option_of_its_interface(command_name):
    expected = {format_flag(name) for name, spec in OPTION_SPECS.items() if command_name in spec.interfaces}
    assert expected <= set(get_help_words(command_name))


def test_second_sigterm_does_not_interrupt_cleanup(monkeypatch):
    completed_cleanups = []

    def run_command(**_):
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            completed_cleanups.append(True)

    monkeypatch.setattr(application, "app", run_command)
    with pytest.raises(SystemExit, match="143"):
        fewrnet.cli.main()
    assert completed_cleanups
