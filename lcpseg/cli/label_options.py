"""The scoring and colouring options that `evaluate`, `render` and `view` share."""

from typing import Any

from click import option

import lcpseg
from lcpseg.cli.options import PATH, Decorator, code_map_option, group, parse_codes, parse_with, split_commas


def _parse_ignore(values: tuple[str, ...]) -> list[int]:
    tokens = split_commas(values)
    codes = parse_codes("--ignore", [token for token in tokens if token != "none"])
    return codes if "none" in tokens else [0, *codes]


def _parse_range(value: str) -> tuple[float, float]:
    low, high = map(float, value.split(","))
    return low, high


field = option("--field", metavar="NAME", help="The label field.  [default: the one that lcpseg wrote]")
model = option("--model", metavar="NAME", help="Take the class names from this model.")
scoring = group(
    "Scoring against the ground truth",
    option(
        "--truth-field",
        metavar="NAME",
        help="The field of the true labels.  [default: the truth's .labels file, else the classification]",
    ),
    code_map_option("--map", "Remap a class code in both the prediction and the truth."),
    code_map_option("--map-predicted", "Remap a class code in the prediction only."),
    code_map_option("--map-truth", "Remap a class code in the truth only."),
    option(
        "--ignore",
        multiple=True,
        callback=lambda _, __, values: _parse_ignore(values),
        metavar="CODES",
        help="True codes to exclude in addition to 0; `none` scores 0 too.",
    ),
    option(
        "--merge-vegetation/--split-vegetation",
        default=None,
        help="Count 3 and 4 as 5.  [default: if only one side has them]",
    ),
    option(
        "--tolerance",
        default=0.01,
        show_default=True,
        metavar="METRES",
        help="The largest coordinate difference between matching points.",
    ),
)
filter_response = group(
    "Filter response",
    option("--layer", type=int, metavar="N", help="A convolution of the network, counted from 1."),
    option("--channel", type=int, metavar="N", help="An output channel of that layer, counted from 1."),
    option(
        "--model",
        metavar="NAME",
        help="The model that has the filter. Without --layer, it names the classes.  [default: auto]",
    ),
)


def colour_group(model_options: Decorator) -> Decorator:
    """Return the colouring options. `model_options` is `model` or `filter_response`."""
    parse_range = parse_with(_parse_range, "LOW,HIGH, such as 0,20")
    return group(
        "Colours",
        option("--by", metavar="WHAT", help="class, confidence, error or any field.  [default: class]"),
        option("--range", "limits", callback=parse_range, metavar="LOW,HIGH", help="Colour scale limits."),
        field,
        model_options,
        option("--truth", type=PATH, help="Colour by error against this file or directory."),
        scoring,
    )


def pop_evaluate_options(arguments: dict[str, Any]) -> "lcpseg.EvaluateOptions":
    shared_map = arguments.pop("map")
    maps = {name: shared_map | arguments.pop(name) for name in ("map_predicted", "map_truth")}
    names = ("ignore", "merge_vegetation", "truth_field", "tolerance")
    return lcpseg.EvaluateOptions(**maps, **{name: arguments.pop(name) for name in names})


def pop_colour_options(arguments: dict[str, Any]) -> "lcpseg.ColourOptions":
    names = ("by", "limits", "field", "model", "truth", "layer", "channel")
    values = {name: arguments.pop(name, None) for name in names}
    return lcpseg.ColourOptions(**values, scoring=pop_evaluate_options(arguments))
