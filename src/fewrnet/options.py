"""The options of a run. Each is defined once, here; the command line and the HTTP schema derive from `OPTION_SPECS`."""

# ruff: noqa: RUF009

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from fewrnet.errors import UsageError
from fewrnet.geometry import Box
from fewrnet.option_values import (
    PageBox,
    format_box,
    format_page_box,
    normalize_box,
    normalize_color,
    normalize_page_box,
    parse_box,
    parse_confidence,
    parse_page_box,
    parse_page_ranges,
)
from fewrnet.report import Kind, Method

Interface = Literal["remove", "inspect", "http"]  # The two commands, and the review server's API.

PAGE_BOX_OPTION_NAMES = "also", "erase", "protect"


@dataclass(frozen=True)
class OptionSpec:
    """How a field of `Options` appears outside Python.

    Attributes:
        help: The description in `--help` and in the HTTP schema.
        metavar: The placeholder for the value in `--help`.
        interfaces: The interfaces that accept the option.
        parse: Converts one command-line value to its Python value, or raises UsageError.
        format: The inverse of `parse`.
        choices: The valid values, if they are a fixed set.
        envvar: An environment variable that the command line reads the value from.
        is_repeatable: Whether the field is a sequence, with one flag for each item.
        is_recorded: Whether reports store the value. If so, a batch rerun with another value is a different run.
        max_http_items: For a repeatable option, the most items that an HTTP request may have.
    """

    help: str
    metavar: str | None = None
    interfaces: tuple[Interface, ...] = ("remove", "http")
    parse: Callable[[str], Any] = str
    format: Callable[[Any], str] = str
    choices: tuple[str, ...] = ()
    envvar: str | None = None
    is_repeatable: bool = False
    is_recorded: bool = True
    max_http_items: int | None = None


def _define_option(default: Any, spec: OptionSpec) -> Any:
    return field(default=default, repr=spec.is_recorded, metadata={"spec": spec})


def _define_page_boxes(description: str) -> Any:
    spec = OptionSpec(
        description,
        "PAGES:X0,Y0,X1,Y1",
        parse=parse_page_box,
        format=format_page_box,
        is_repeatable=True,
        max_http_items=200,
    )
    return _define_option((), spec)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Selects the pages and marks to process, and the outputs to write. Each field is also a command-line flag.

    A box is (x0, y0, x1, y1), in fractions of the displayed page from its top left corner.

    Attributes:
        pages: The pages to process, as in "1,4-6,9-". None selects all pages.
        region: A box that contains the mark. Nothing outside it changes.
        also: Marks that detection missed, each as (pages, box), where pages is a number or a string like `pages`.
            They are removed in addition to the others.
        erase: (pages, box) pairs. Everything wholly inside a box is removed, and pixels get the surrounding background.
        protect: (pages, box) pairs. Nothing inside these boxes changes.
        color: Remove ink of this color, as "RRGGBB", instead of detecting marks. `region` limits the area.
        min_confidence: The confidence, from 0 to 1, below which a mark is doubtful.
        method: Use only these values of `Mark.method`. Marks that require another method are listed and left.
        kind: Remove only marks of this kind, "watermark", "stamp" or "banner". Banners are removed even if doubtful.
        text: Remove only text objects that contain one of these strings.
        keep: The IDs of marks or groups to keep.
        only: The IDs of the only marks or groups to remove, even if they are doubtful.
        same_mark: Solve for a mark that the files of a batch share.
        save_mask: Write the changed pixels to OUTPUT.mask.png.
        compare: Write the page before and after removal to OUTPUT.compare.png.
        overwrite: Replace outputs that exist.
        copy_others: In a batch, copy unsupported and refused files to the output directory.
        password: The password of an encrypted PDF.
        invalidate_signatures: Edit a signed document, although that invalidates its signatures.

    Raises:
        UsageError: A value is invalid, or `keep` and `only` have an ID in common.
    """

    pages: str | None = _define_option(
        None, OptionSpec("Process only these pages, as in 1,4-6,9-.", "RANGES", ("remove", "inspect", "http"))
    )
    region: Box | None = _define_option(
        None,
        OptionSpec(
            "Remove the mark in this box, in fractions of the page. Nothing outside it changes.",
            "X0,Y0,X1,Y1",
            parse=parse_box,
            format=format_box,
        ),
    )
    also: Sequence[PageBox] = _define_page_boxes("Also remove a missed mark in this box.")
    erase: Sequence[PageBox] = _define_page_boxes("Erase everything that is wholly inside this box.")
    protect: Sequence[PageBox] = _define_page_boxes("Leave this box unchanged.")
    color: str | None = _define_option(
        None, OptionSpec("Remove ink of this color instead of detecting marks, inside --region if given.", "RRGGBB")
    )
    min_confidence: float | None = _define_option(
        None,
        OptionSpec(
            "Treat a mark with less confidence as doubtful.", "X", ("remove", "inspect", "http"), parse=parse_confidence
        ),
    )
    method: Sequence[str] = _define_option(
        (), OptionSpec(f"Use only these methods: {', '.join(get_args(Method))}.", "METHOD,...", is_repeatable=True)
    )
    kind: Kind | None = _define_option(None, OptionSpec("Remove only marks of this kind.", choices=get_args(Kind)))
    text: Sequence[str] = _define_option(
        (), OptionSpec("Remove only text objects that contain these words.", is_repeatable=True)
    )
    keep: Sequence[str] = _define_option((), OptionSpec("Keep this mark or group.", "ID", is_repeatable=True))
    only: Sequence[str] = _define_option(
        (), OptionSpec("Remove only this mark or group, even if it is doubtful.", "ID", is_repeatable=True)
    )
    same_mark: bool = _define_option(
        False, OptionSpec("Solve for a mark that the files share.", interfaces=("remove", "inspect"))
    )
    save_mask: bool = _define_option(
        False, OptionSpec("Write the changed pixels to OUTPUT.mask.png.", interfaces=("remove",))
    )
    compare: bool = _define_option(
        False, OptionSpec("Write the page before and after removal to OUTPUT.compare.png.", interfaces=("remove",))
    )
    overwrite: bool = _define_option(
        False, OptionSpec("Replace outputs that exist.", interfaces=("remove",), is_recorded=False)
    )
    copy_others: bool = _define_option(
        False, OptionSpec("Copy unsupported and refused files unchanged.", interfaces=("remove",), is_recorded=False)
    )
    password: str | None = _define_option(
        None,
        OptionSpec(
            "The password of encrypted PDFs. On a terminal, fewrnet prompts for it if needed.",
            interfaces=("remove", "inspect", "http"),
            envvar="FEWRNET_PASSWORD",
            is_recorded=False,
        ),
    )
    invalidate_signatures: bool = _define_option(
        False, OptionSpec("Edit a signed document, although that invalidates its signatures.")
    )

    def __post_init__(self) -> None:
        for name, spec in OPTION_SPECS.items():
            value = getattr(self, name)
            if spec.is_repeatable:
                object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))
            elif spec.choices and value not in (None, *spec.choices):
                raise UsageError(f"{name} must be one of {', '.join(spec.choices)}, got '{value}'")
        self._normalize_values()
        if not all(text.strip() for text in self.text):
            raise UsageError("text must contain a character other than whitespace, got an empty string")
        if conflicting_ids := set(self.keep) & set(self.only):
            raise UsageError(f"keep and only must not share a mark ID, got {min(conflicting_ids)} in both")

    def _normalize_values(self) -> None:
        """Validate the values that have a syntax, and store them in canonical, hashable form."""
        if self.pages is not None:
            parse_page_ranges(str(self.pages))
        methods = tuple(name.strip() for names in self.method for name in str(names).split(","))
        if unknown_methods := set(methods) - set(get_args(Method)):
            raise UsageError(f"method must be among {', '.join(get_args(Method))}, got '{min(unknown_methods)}'")
        values: dict[str, Any] = {
            "region": None if self.region is None else normalize_box("region", self.region),
            "color": None if self.color is None else normalize_color(self.color),
            "min_confidence": None if self.min_confidence is None else parse_confidence(self.min_confidence),
            "method": methods,
        }
        for name in PAGE_BOX_OPTION_NAMES:
            values[name] = tuple(normalize_page_box(name, page_box) for page_box in getattr(self, name))
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @property
    def color_rgb(self) -> tuple[int, ...] | None:
        """`color` as red, green and blue from 0 to 255."""
        return tuple(bytes.fromhex(self.color)) if self.color else None

    @classmethod
    def from_arguments(cls, **arguments: Any) -> Options:
        """Parse command-line values: a bool for a flag, a string, a list of strings, or None if absent."""
        values: dict[str, Any] = {}
        for name, argument in arguments.items():
            spec = OPTION_SPECS[name]
            if isinstance(argument, bool):
                values[name] = argument
            elif argument is not None:
                values[name] = list(map(spec.parse, argument)) if spec.is_repeatable else spec.parse(argument)
        return cls(**values)

    def to_arguments(self) -> list[str]:
        """Return the command-line arguments for the recorded options. They never include the password."""
        arguments = []
        for name, value in self.to_json().items():
            spec, flag = OPTION_SPECS[name], format_flag(name)
            for item in value if spec.is_repeatable else [value]:
                arguments.append(flag if item is True else f"{flag}={spec.format(item)}")
        return arguments

    def to_json(self) -> dict[str, Any]:
        """Return the recorded options that are set, with the types that they have when read back from a report."""
        values = {
            name: value
            for name, spec in OPTION_SPECS.items()
            if spec.is_recorded and ((value := getattr(self, name)) or isinstance(value, float))
        }
        return dict(json.loads(json.dumps(values)))


# By field name. A field's type and default are in `dataclasses.fields(Options)`.
OPTION_SPECS: dict[str, OptionSpec] = {option.name: option.metadata["spec"] for option in fields(Options)}


def format_flag(name: str) -> str:
    """Return the command-line flag for the `Options` field `name`."""
    return "--" + name.replace("_", "-")
