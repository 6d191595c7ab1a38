"""The trainable network configurations. Field names are stored in checkpoints and exported models."""

from dataclasses import dataclass, replace
from typing import Any

CHANNEL_MULTIPLE = 8


@dataclass(frozen=True)
class Level:
    """One resolution level of a U-Net.

    Attributes:
        width: The channel count.
        encoder: One letter per block: `r` residual, `w` wavelet, `s` spatial only, or `a` attention.
        decoder: The decoder's blocks, in the same notation.
    """

    width: int
    encoder: str = ""
    decoder: str = ""


@dataclass(frozen=True)
class Preset:
    """A network's architecture and size.

    Attributes:
        name: The value of `--preset`.
        levels: The U-Net's levels, from the finest to the coarsest.
        restoration: The restorer's blocks, in `Level`'s notation.
        patch: The size in pixels of the squares that are packed into channels.
        view: The square root of the page detector's input area in pixels, or None for no detector.
        architecture: A key of `factory.ARCHITECTURES`.
        concatenates_skips: Whether FE-WRNet's decoder concatenates skip features, as in the paper, or adds them.
        stamp_levels: The U-Net levels of a second tile restorer, for stamps. Empty if there is none.
    """

    name: str
    levels: tuple[Level, ...]
    restoration: str = ""
    patch: int = 1
    view: int | None = None
    architecture: str = "fewrnet"
    concatenates_skips: bool = False
    stamp_levels: tuple[Level, ...] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Preset:
        """Create a preset from the output of `dataclasses.asdict`."""
        levels, stamp_levels = (
            tuple(Level(**level) for level in fields.get(name, ())) for name in ("levels", "stamp_levels")
        )
        return replace(cls(**fields), levels=levels, stamp_levels=stamp_levels)

    @property
    def widths(self) -> list[int]:
        """The channel count of each level."""
        return [level.width for level in self.levels]

    @property
    def size_multiple(self) -> int:
        """The number that an input's height and width must be multiples of."""
        return int(self.patch * 2 ** (len(self.levels) - 1))

    @property
    def stamp_preset(self) -> Preset | None:
        """The configuration of the stamp restorer, if there is one."""
        return replace(self, levels=self.stamp_levels, stamp_levels=()) if self.stamp_levels else None

    def scale_network(self, width_factor: float = 1, detector_size: int | None = None) -> Preset:
        """Return a copy with scaled channel counts and, if it has a page detector, another detector input size."""
        levels, stamp_levels = (
            tuple(
                replace(level, width=CHANNEL_MULTIPLE * max(1, round(level.width * width_factor / CHANNEL_MULTIPLE)))
                for level in unscaled_levels
            )
            for unscaled_levels in (self.levels, self.stamp_levels)
        )
        return replace(self, levels=levels, stamp_levels=stamp_levels, view=self.view and (detector_size or self.view))


def _create_paper_preset(name: str, block_code: str) -> Preset:
    levels = (*(Level(width, block_code, block_code) for width in (64, 128, 256, 512)), Level(1024, block_code + "a"))
    return Preset(name, levels, restoration="rrr", concatenates_skips=True)


def _create_baseline_preset(name: str, *widths: int) -> Preset:
    return Preset(name, tuple(map(Level, widths)), architecture=name)


PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "laptop",
            (Level(32, "r", "r"), Level(64, "r"), Level(64, "wr")),
            patch=2,
            view=384,
            stamp_levels=(Level(32, "r", "r"), Level(64, "r", "r"), Level(64, "wr", "r"), Level(96, "rr")),
        ),
        _create_paper_preset("paper", "w"),
        _create_paper_preset("spatial", "s"),
        _create_baseline_preset("unet", 64, 128, 256, 512, 1024),
        _create_baseline_preset("wdnet", 64, 128, 256, 512, 512),
        _create_baseline_preset("splitnet", 32, 64, 128, 256, 512),
    )
}
