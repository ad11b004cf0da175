"""The numba kernels as differentiable torch functions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from lcpseg.nn.cpu import dense, lcp
from lcpseg.threads import run_in_ranges

SAME_ROWS = np.empty(0, np.int32)


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


class FusedDense(Function):
    @staticmethod
    def forward(
        context: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor,
        shortcut: Tensor | None,
        rows: Tensor | None,
        relu: bool,
    ) -> Tensor:
        outputs = inputs.new_empty(len(inputs), len(weight))
        context.rows = SAME_ROWS if rows is None else _to_array(rows)
        context.minimum = 0.0 if relu else -np.inf
        context.shortcut_size = 0 if shortcut is None else len(shortcut)
        arrays = map(_to_array, (inputs, weight.T, bias, outputs[:0] if shortcut is None else shortcut))
        output_array = _to_array(outputs)
        run_in_ranges(dense.dense_forward, len(inputs), *arrays, context.rows, context.minimum, output_array)
        context.save_for_backward(inputs, weight, outputs)
        return outputs

    @staticmethod
    def backward(context: Any, d_outputs: Tensor) -> Any:
        inputs, weight, outputs = context.saved_tensors
        width, depth = weight.shape
        needs_inputs = context.needs_input_grad[0]
        d_inputs = inputs.new_empty(len(inputs) if needs_inputs else 0, depth)
        d_weight, d_bias = weight.new_zeros(depth, width), weight.new_zeros(width)
        d_shortcut = weight.new_zeros(context.shortcut_size, width)
        workspace = weight.new_empty(dense.BLOCK, width)
        arrays = map(_to_array, (outputs, d_outputs, workspace, d_inputs, d_weight, d_bias, d_shortcut))
        dense.dense_backward(_to_array(inputs), _to_array(weight), context.rows, context.minimum, *arrays)
        d_shortcut = d_shortcut if context.shortcut_size else None
        return d_inputs if needs_inputs else None, d_weight.T, d_bias, d_shortcut, None, None


class FusedPool(Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, neighbours: Tensor) -> Tensor:
        outputs = inputs.new_empty(len(neighbours), inputs.shape[1])
        run_in_ranges(dense.pool_forward, len(neighbours), *map(_to_array, (inputs, neighbours, outputs)))
        context.save_for_backward(inputs, neighbours, outputs)
        return outputs

    @staticmethod
    def backward(context: Any, d_outputs: Tensor) -> Any:
        inputs = context.saved_tensors[0]
        d_inputs = inputs.new_zeros(inputs.shape)
        dense.pool_backward(*map(_to_array, (*context.saved_tensors, d_outputs, d_inputs)))
        return d_inputs, None


class FusedLCP(Function):
    @staticmethod
    def forward(
        context: Any,
        features: Tensor,
        packed: Tensor,
        weight: Tensor,
        bias: Tensor,
        positions: Tensor,
        supports: Tensor,
        neighbours: Tensor,
        radius: float,
    ) -> Tensor:
        outputs = features.new_empty(len(supports), len(weight))
        geometry = map(_to_array, (features, positions, supports, neighbours))
        context.operands = (*geometry, radius, _to_array(packed))
        arrays = [*context.operands, *map(_to_array, (weight.T, bias, outputs))]

        def run(start: int, stop: int) -> None:
            lcp.lcp_forward(start, stop, *arrays, _allocate_workspace(features))

        run_in_ranges(run, len(supports))
        context.save_for_backward(features, packed, weight, outputs)
        return outputs

    @staticmethod
    def backward(context: Any, d_outputs: Tensor) -> Any:
        features, packed, weight, outputs = context.saved_tensors
        d_linear = torch.ops.aten.threshold_backward(d_outputs, outputs, 0)
        gradients = [tensor.new_zeros(tensor.shape) for tensor in (features, packed, weight.T)]
        arrays = _to_array(weight), _to_array(d_linear), _allocate_workspace(features)
        lcp.lcp_backward(*context.operands, *arrays, *map(_to_array, gradients))
        d_features, d_packed, d_weight = gradients
        return d_features, d_packed, d_weight.T, d_linear.sum(0), None, None, None, None


def _allocate_workspace(features: Tensor) -> np.ndarray:
    size = lcp.get_workspace_size(features.shape[1])
    return _to_array(features.new_empty(size))  # torch aligns it to a cache line
