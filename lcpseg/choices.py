"""The valid values of options. `--help` imports this module, so it must import no heavy library."""

from collections.abc import Collection

from lcpseg.errors import SettingsError

NETWORKS = ("lcp", "fusion", "kpconv", "kpconv-deformable")
TASKS = ("scene", "shape", "parts")
PRESETS = ("fast", "paper")
SAMPLINGS = ("lowest", "quantised", "farthest", "random")
COLOUR_MODES = ("none", "dropout", "always")
OBJECT_VOTES = 16


def validate_choice(setting: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SettingsError(f"{setting} must be one of {', '.join(choices)}, not {value!r}")
