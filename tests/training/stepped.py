"""The `lcpseg` command on a clock that counts steps. It reports the weights after each on stdout.

After STALL_AFTER steps it waits to be stopped, so a signal arrives at a known step on any machine.
"""

import itertools
import os
import time

from training.toys import count_steps

from lcpseg.cli import main
from lcpseg.training.optimisation import Trainer

update, steps = Trainer.update, itertools.count(1)


def update_and_report(trainer, *arguments):
    is_finite, step = update(trainer, *arguments), next(steps)
    total = sum(tensor.double().abs().sum().item() for tensor in trainer.network.state_dict().values())
    os.write(1, f"{os.environ.get('RANK', 0)} {step} {total!r}\n".encode())
    for _ in range(6000 if str(step) == os.environ.get("STALL_AFTER") else 0):
        time.sleep(0.05)
    return is_finite


if __name__ == "__main__":
    count_steps()
    Trainer.update = update_and_report
    main()
