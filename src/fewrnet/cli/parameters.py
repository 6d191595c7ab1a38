"""Command-line parameters that several commands share, and those that are derived from `Options`."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fewrnet.options import OPTION_SPECS, Interface, Options, OptionSpec, format_flag

type Command = Callable[..., None]

DeviceChoice = StrEnum("DeviceChoice", ["cpu", "cuda"])
DeviceOption = Annotated[DeviceChoice, Option("--device", help="The device that runs the model.")]
ModelOption = Annotated[Path | None, Option("--model", metavar="FILE", help="A model that `fewrnet export` wrote.")]


def derive_options(interface: Interface) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's `options` parameter with a flag for each field of `Options`.

    Args:
        interface: Only the fields whose `OptionSpec.interfaces` contains it become flags.
    """
    specs = {name: spec for name, spec in OPTION_SPECS.items() if interface in spec.interfaces}

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            options = Options.from_arguments(**{name: arguments.pop(name) for name in specs})
            command(options=options, **arguments)

        parameters: list[inspect.Parameter] = []
        for parameter in inspect.signature(command).parameters.values():
            if parameter.name == "options":
                parameters += [_create_parameter(name, spec) for name, spec in specs.items()]
            else:
                parameters.append(parameter)
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return run_command

    return decorate_command


def _create_parameter(name: str, spec: OptionSpec) -> inspect.Parameter:
    """Declare a flag or a string option. `Options` parses and validates the strings."""
    is_flag = getattr(Options, name) is False
    value_type = bool if is_flag else list[str] | None if spec.is_repeatable else str | None
    option = Option(
        format_flag(name),
        help=spec.help + (" Repeatable." if spec.is_repeatable else ""),
        metavar=spec.metavar or "|".join(spec.choices) or (None if is_flag else name.upper()),
        envvar=spec.envvar,
    )
    annotation = Annotated[value_type, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=False if is_flag else None, annotation=annotation
    )
