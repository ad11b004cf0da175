"""The Muon optimiser, with batched orthogonalisation."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lcpseg.nn.folding import flatten_tensors, unflatten_tensor

NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5
MIN_NORM = 1e-7
# GPU kernel launches cost more than arithmetic, so matrices up to this shape form one zero-padded batch.
MAX_PADDED_SHAPE = (256, 2048)


class MatrixBatch(NamedTuple):
    parameters: list[Tensor]
    shape: tuple[int, int, int]  # (matrices, rows, columns), with tall matrices transposed
    indices: Tensor  # of each element of `parameters` in the flattened batch
    rate_factors: Tensor  # (matrices, 1, 1)


class Muon(torch.optim.Optimizer):
    """The update and state of `torch.optim.Muon`, which orthogonalises one matrix at a time in bfloat16.

    This uses bfloat16 only on GPUs that support it: on an AVX2 CPU it is 20 times slower than float32.
    """

    def __init__(
        self, matrices: Sequence[Tensor], lr: float, weight_decay: float, momentum: float, pads_matrices: bool
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})
        groups = defaultdict(list)
        for matrix in matrices:
            rows, columns = sorted(matrix.shape)
            is_padded = pads_matrices and rows <= MAX_PADDED_SHAPE[0] and columns <= MAX_PADDED_SHAPE[1]
            groups[MAX_PADDED_SHAPE if is_padded else (rows, columns)].append(matrix)
        self.batches = list(map(_plan_batch, groups.values()))
        has_bfloat16 = matrices[0].is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        self.dtype = torch.bfloat16 if has_bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        for parameters, shape, indices, rate_factors in self.batches:
            gradients: list[Any] = [parameter.grad for parameter in parameters]
            momenta = list(map(self._get_momentum, parameters))
            torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
            nesterov = flatten_tensors(gradients).lerp_(flatten_tensors(momenta), group["momentum"])
            padded = nesterov.new_zeros(shape)
            padded.view(-1).index_copy_(0, indices, nesterov)
            updates = (orthogonalise_matrices(padded, self.dtype) * rate_factors).take(indices)
            torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(parameters, unflatten_tensor(updates.mul_(-group["lr"]), parameters))

    def _get_momentum(self, parameter: Tensor) -> Tensor:
        state = self.state[parameter]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        return state["momentum_buffer"]


def _plan_batch(parameters: list[Tensor]) -> MatrixBatch:
    shape = len(parameters), max(min(p.shape) for p in parameters), max(max(p.shape) for p in parameters)
    indices, rate_factors = [], []
    for matrix_index, parameter in enumerate(parameters):
        rows, columns = parameter.shape
        row_stride, column_stride = (1, shape[2]) if rows > columns else (shape[2], 1)
        offsets = torch.arange(rows)[:, None] * row_stride + torch.arange(columns) * column_stride
        indices.append(matrix_index * shape[1] * shape[2] + offsets)
        rate_factors.append(max(1, rows / columns) ** 0.5)
    device = parameters[0].device
    factors = torch.tensor(rate_factors).view(-1, 1, 1)
    return MatrixBatch(parameters, shape, flatten_tensors(indices).to(device), factors.to(device))


def orthogonalise_matrices(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Newton-Schulz iteration on a batch of wide matrices. Zero rows and columns do not affect the others."""
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    result = (matrices / norms.clamp(min=MIN_NORM)).to(dtype)
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = torch.bmm(result, result.mT)
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), result, beta=a)
    return result
