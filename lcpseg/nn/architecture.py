"""The hyperparameters of a network's structure."""

from dataclasses import dataclass

from lcpseg.choices import NETWORKS, validate_choice
from lcpseg.errors import SettingsError
from lcpseg.geometry.preprocessing import MAX_LEVELS, MIN_LEVELS, NeighbourhoodSpec
from lcpseg.nn import kpconv

MAX_WIDTH, MAX_BLOCKS = 1024, 4
DEFORMABLE_LEVELS = 2  # the coarsest


@dataclass(frozen=True)
class Architecture:
    """Per level, finest first: its channels and its residual blocks in the encoder and the decoder."""

    network: str = "lcp"
    stem: str = "linear"  # or "convolution", for constant inputs, which carry no information per point
    widths: tuple[int, ...] = (32, 64, 96, 128, 192)
    encoder_blocks: tuple[int, ...] = (1, 1, 1, 1, 2)
    decoder_blocks: tuple[int, ...] = (0, 1, 1, 1)

    def __post_init__(self) -> None:
        validate_choice("network", self.network, NETWORKS)
        validate_choice("stem", self.stem, ("linear", "convolution"))
        level_count = len(self.widths)
        if (
            not MIN_LEVELS
            <= level_count
            == len(self.encoder_blocks)
            == len(self.decoder_blocks) + 1
            <= MAX_LEVELS
        ):
            width_range = f"{MIN_LEVELS} to {MAX_LEVELS} widths"
            raise SettingsError(f"give {width_range}, as many encoder_blocks and one fewer decoder_blocks")
        if not all(isinstance(width, int) and width in range(32, MAX_WIDTH + 1, 32) for width in self.widths):
            raise SettingsError(f"widths must be multiples of 32, up to {MAX_WIDTH}")
        block_counts = (*self.encoder_blocks, *self.decoder_blocks)
        if not all(isinstance(count, int) and 0 <= count <= MAX_BLOCKS for count in block_counts):
            raise SettingsError(f"a level takes 0 to {MAX_BLOCKS} blocks")

    @property
    def uses_kpconv(self) -> bool:
        return self.network.startswith("kpconv")

    def is_deformable(self, level: int) -> bool:
        return self.network == "kpconv-deformable" and level >= len(self.widths) - DEFORMABLE_LEVELS

    def get_neighbourhoods(self) -> tuple[NeighbourhoodSpec, ...]:
        """The default neighbourhoods of each level. KPConv's are balls, truncated at a large point count."""
        rigid = NeighbourhoodSpec(32, kpconv.RADIUS) if self.uses_kpconv else NeighbourhoodSpec()
        return tuple(
            NeighbourhoodSpec(64, kpconv.DEFORMED_RADIUS) if self.is_deformable(level) else rigid
            for level in range(len(self.widths))
        )


PAPER = Architecture("lcp", "convolution", (64, 128, 256, 512, 1024), (1, 1, 1, 1, 1), (0, 0, 0, 0))
