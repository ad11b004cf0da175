"""Add a constant to the logits of some classes, which trades their recall against their precision.

python models/offset_logits.py MODEL OUTPUT CODE=OFFSET...
"""

import sys
from pathlib import Path

import torch

from lcpseg.nn.blocks import PointHead
from lcpseg.nn.model import load_model


@torch.no_grad()
def main(model_path: str, output_path: str, *assignments: str) -> None:
    model = load_model(Path(model_path))
    heads = [module for module in model.network.modules() if isinstance(module, PointHead)]  # two in fusion
    for code, offset in (assignment.split("=") for assignment in assignments):
        for head in heads:
            head.scores.bias[list(model.settings.classes).index(int(code))] += float(offset)
    model.save(Path(output_path))


if __name__ == "__main__":
    main(*sys.argv[1:])
