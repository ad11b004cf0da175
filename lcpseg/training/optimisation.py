"""One step of training: loss, gradients and the update."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from lcpseg.nn.constants import cache_constants
from lcpseg.nn.devices import set_tf32, use_reduced_precision
from lcpseg.nn.folding import ConstantBuilder, flatten_tensors, unflatten_tensor
from lcpseg.nn.kpconv import KPConv, collect_penalties
from lcpseg.nn.linear import Linear
from lcpseg.training.buffers import TensorBatch, copy_to_device
from lcpseg.training.cluster import ProcessGroup
from lcpseg.training.muon import Muon
from lcpseg.training.task import LossFunction, OptimiserConfig, TrainingBatch

WARM_UP_SHARE, DECAY_SHARE = 0.02, 0.8  # of a stage
MAX_GRADIENT_NORM = 2.0
AVERAGED_SHARE = 1 / 6  # of the steps so far: roughly how far back the running average extends


def compute_rate_factor(fraction_done: float) -> float:
    """Return the learning rate's factor at `fraction_done` of a stage: warm-up, constant, then decay."""
    return max(0.0, min(0.05 + fraction_done / WARM_UP_SHARE, 1.0, (1 - fraction_done) / DECAY_SHARE))


class Trainer:
    """Trains `trained_module` of `network`: Muon for the matrices before a batch norm, Adam for the rest.

    The norms' statistics and the layers' radii are measured once, by `calibrate`, and then fixed. Batches are
    a few crops from different sites, so batch statistics would leak information that prediction lacks.
    """

    def __init__(
        self,
        network: nn.Module,
        trained_module: nn.Module,
        loss: LossFunction,
        config: OptimiserConfig,
        cluster: ProcessGroup,
    ) -> None:
        self.network, self.trained_module, self.device = network, trained_module, cluster.device
        network.requires_grad_(False)
        self.parameters: list[Tensor] = list(trained_module.requires_grad_(True).parameters())
        self.averages, self.step_count = [parameter.detach().clone() for parameter in self.parameters], 0
        self.replica = cluster.replicate(network)
        self.loss = loss
        on_gpu = self.device.type != "cpu"
        # KPConv computes squared distances as differences of products, which TF32 rounds too coarsely.
        self.disables_tf32 = on_gpu and any(isinstance(module, KPConv) for module in network.modules())
        self.constant_builder = ConstantBuilder(trained_module) if on_gpu else None
        matrices: list[Tensor] = [
            module.weight for module in trained_module.modules() if isinstance(module, Linear)
        ]
        other_parameters = [p for p in self.parameters if not any(p is matrix for matrix in matrices)]
        learning_rate, adam_share, weight_decay = config
        self.optimisers = {
            "muon": Muon(matrices, learning_rate, weight_decay, momentum=0.9, pads_matrices=on_gpu),
            "adam": torch.optim.Adam(
                other_parameters, learning_rate * adam_share, betas=(0.9, 0.99), fused=True
            ),
        }

    @torch.no_grad()
    def calibrate(self, batches: Iterable[TrainingBatch]) -> None:
        self.trained_module.train()
        for index, batch in enumerate(batches):
            for module in self.trained_module.modules():
                if isinstance(module, nn.BatchNorm1d):
                    module.momentum = 1 / (index + 1)
            self.network(copy_to_device(batch, self.device).pyramid)
        self.trained_module.eval()

    def compute_gradients(self, batch: TrainingBatch | TensorBatch) -> tuple[Tensor, Sequence[Tensor]]:
        """Return the loss and gradients for `batch`. Thread-safe on the CPU in a single process."""
        pyramid, labels, weights, _ = (
            copy_to_device(batch, self.device) if isinstance(batch, TrainingBatch) else batch
        )
        constants = self.constant_builder.build_constants() if self.constant_builder else {}
        with (
            use_reduced_precision(self.device, training=True),
            set_tf32(False) if self.disables_tf32 else nullcontext(),
        ):
            with collect_penalties() as penalties, cache_constants(constants):
                logits = self.replica(pyramid)
            loss = (self.loss(logits.float(), labels) * weights).sum()
            objective = sum(penalties, loss)
            if self.replica is self.network:
                return loss.detach(), torch.autograd.grad(objective, self.parameters)
            self.trained_module.zero_grad()
            objective.backward()  # DistributedDataParallel sees only gradients that accumulate in parameters
        return loss.detach(), [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    @torch.no_grad()
    def update(self, gradients: Sequence[Sequence[Tensor]], rate_factor: float) -> Tensor:
        """Apply the mean of `gradients` at `rate_factor` times the learning rate.

        Return whether it was finite. If not, it is zeroed on the device, so the host does not synchronise.
        """
        first, *rest = map(flatten_tensors, gradients)
        mean = sum(rest, first) / len(gradients)
        norm = torch.linalg.vector_norm(mean)
        is_finite = norm.isfinite()
        clipped = torch.where(is_finite, mean * (MAX_GRADIENT_NORM / (norm + 1e-6)).clamp(max=1.0), 0.0)
        for parameter, gradient in zip(
            self.parameters, unflatten_tensor(clipped, self.parameters), strict=True
        ):
            parameter.grad = gradient
        for optimiser in self.optimisers.values():
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * rate_factor
            optimiser.step()
        self.step_count += 1
        torch._foreach_lerp_(self.averages, self.parameters, 1 / max(1.0, self.step_count * AVERAGED_SHARE))
        return is_finite

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Within the block, the network has the running average of its weights.

        The weights of single steps are noisy, so selecting among them would overfit the held-out areas.
        """

        def swap_weights() -> None:
            for average, parameter in zip(self.averages, self.parameters, strict=True):
                current = parameter.detach().clone()
                parameter.detach().copy_(average)
                average.copy_(current)

        swap_weights()
        try:
            yield
        finally:
            swap_weights()

    def get_state(self) -> dict[str, Tensor]:
        """Return the optimisers' moments, keyed by `OPTIMISER/PARAMETER_INDEX/NAME`."""
        return {
            f"{optimiser_name}/{index}/{name}": tensor
            for optimiser_name, optimiser in self.optimisers.items()
            for index, moments in optimiser.state_dict()["state"].items()
            for name, tensor in moments.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for optimiser_name, optimiser in self.optimisers.items():
            groups = optimiser.state_dict()["param_groups"]
            state = {
                index: select_by_prefix(f"{optimiser_name}/{index}/", tensors)
                for index in groups[0]["params"]
            }
            optimiser.load_state_dict({"state": state, "param_groups": groups})


def select_by_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
