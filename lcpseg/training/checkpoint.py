"""The checkpoint that a run writes next to its output, so that the same command can resume it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from lcpseg.errors import ModelError
from lcpseg.nn.model import read_tensors, write_tensors
from lcpseg.training.optimisation import select_by_prefix


@dataclass
class RunPosition:
    """The position of a run in its schedule."""

    stage_index: int = 0
    step_count: int = 0
    seconds: float = 0.0  # of optimisation
    fraction_done: float = 0.0  # a fraction, so that a run can be resumed with different `minutes`
    voxel_count: int = 0
    best_score: float | None = None  # in this stage
    history: list[dict[str, Any]] = field(default_factory=list)  # the lines of the metrics log

    def serialise(self) -> dict[str, Any]:
        return {
            "stage": self.stage_index,
            "steps": self.step_count,
            "seconds": self.seconds,
            "done": self.fraction_done,
            "voxels": self.voxel_count,
            "best_score": self.best_score,
            "history": self.history,
        }

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "RunPosition":
        keys = ("stage", "steps", "seconds", "done", "voxels", "best_score", "history")
        return cls(*(stored[key] for key in keys))


@dataclass
class RunState:
    position: RunPosition = field(default_factory=RunPosition)
    optimiser_state: dict[str, Tensor] = field(default_factory=dict)
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # with `position.best_score`


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run_identity: str  # a digest of the scans, the recipe and the starting weights

    def save(self, network: nn.Module, state: RunState) -> None:
        groups = {
            "network": network.state_dict(),
            "optimisers": state.optimiser_state,
            "best": state.best_weights,
        }
        tensors = {
            f"{group}/{name}": tensor
            for group, group_tensors in groups.items()
            for name, tensor in group_tensors.items()
        }
        write_tensors(
            self.path,
            "checkpoint",
            tensors,
            {"run": self.run_identity, "position": state.position.serialise()},
        )

    def restore(self, network: nn.Module) -> RunState:
        tensors, description = read_tensors(self.path, "checkpoint")
        if description.get("run") != self.run_identity:
            raise ModelError(
                f"{self.path}: is from a run with other scans or settings; "
                "delete it or choose another --output"
            )
        try:
            network.load_state_dict(select_by_prefix("network/", tensors))
            position = RunPosition.parse(description["position"])
        except (KeyError, TypeError, RuntimeError) as error:
            raise ModelError(f"{self.path}: is damaged; delete it to start again") from error
        return RunState(
            position, select_by_prefix("optimisers/", tensors), select_by_prefix("best/", tensors)
        )
