"""Explicit SIMD vectors for numba, which does not vectorise loops over 16 neighbours or channels.

A vector supports + - * / with another vector or a scalar. LLVM lowers it to whatever the CPU has:
one AVX-512 register, two of AVX2 or four of NEON. Pointers and offsets count elements, unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from lcpseg.geometry.jit import intrinsic

LANES = 16
INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: types.Float, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(manager[vector.dtype].get_value_type(), vector.lanes))


def emit_shuffle(builder: Any, first: Any, second: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(indices)), indices))


def emit_splat(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, INT32(0))
    return emit_shuffle(builder, single, single, [0] * lanes)


def emit_load(builder: Any, address: Any, element: Any, lanes: int = LANES) -> Any:
    return builder.load(builder.bitcast(address, ir.VectorType(element, lanes).as_pointer()), align=4)


def emit_store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=4)


def _broadcast_arguments(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments, with each scalar broadcast to the lanes of the first vector's type."""
    vector = _find_vector_type(signature.args)
    return [
        value
        if isinstance(argument_type, VectorType)
        else emit_splat(builder, context.cast(builder, value, argument_type, vector.dtype), vector.lanes)
        for argument_type, value in zip(signature.args, values, strict=True)
    ]


def _find_vector_type(argument_types: Any) -> Any:
    return next((candidate for candidate in argument_types if isinstance(candidate, VectorType)), None)


def _define_lanewise(emit: Callable[..., Any], *argument_types: Any, result: Any = None) -> Any:
    """Signature and code generator for `emit(builder, *vectors)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_broadcast_arguments(context, builder, signature, values))

    return (result or _find_vector_type(argument_types))(*argument_types), generate


def _define_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda context: lambda left, right: _find_vector_type([left, right]))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _broadcast_arguments(context, builder, signature, values)
        return getattr(builder, instruction)(*operands, flags=["contract"])

    for argument_types in [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]:
        lower_builtin(function, *argument_types)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def pointer(typing_context: Any, array: Any) -> Any:
    """The first element of a C-contiguous array. The caller keeps the array alive."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return (types.CPointer(array.dtype)(array), generate) if array.layout == "C" else None


@intrinsic
def advance(typing_context: Any, address: Any, offset: Any) -> Any:
    signature = address(address, types.intp)
    return signature, lambda context, builder, _, values: builder.gep(values[0], values[1:])


@intrinsic(prefer_literal=True)
def allocate_stack(typing_context: Any, like: Any, count: Any) -> Any:
    """`count` (a constant) uninitialised elements of `like`'s type on the stack, aligned to a cache line."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = cgutils.alloca_once(builder, context.get_value_type(like.dtype), size=count.literal_value)
        address.align = 64
        return address

    return (like(like, count), generate) if isinstance(count, types.IntegerLiteral) else None


def _define_load(lanes: int) -> Any:
    @intrinsic
    def load(typing_context: Any, address: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            element = context.get_value_type(address.dtype)
            return emit_load(builder, builder.gep(values[0], values[1:]), element, lanes)

        return VectorType(address.dtype, lanes)(address, types.intp), generate

    return load


load = _define_load(LANES)
load_eight = _define_load(8)


@intrinsic
def store(typing_context: Any, address: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_store(builder, builder.gep(values[0], [values[1]]), values[2])

    return (types.none(address, types.intp, vector), generate) if vector.dtype == address.dtype else None


@intrinsic
def zeros(typing_context: Any, like: Any) -> Any:
    """16 zeros of the type that `like` points to."""
    vector = VectorType(like.dtype, LANES)
    return vector(like), lambda context, *_: context.get_value_type(vector)(None)


def _define_select(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b, if_true, if_false: builder.select(
        builder.fcmp_ordered(comparison, a, b), if_true, if_false
    )


@intrinsic
def maximum(typing_context: Any, first: Any, second: Any) -> Any:
    return _define_lanewise(lambda builder, a, b: _define_select(">")(builder, a, b, a, b), first, second)


@intrinsic
def minimum(typing_context: Any, first: Any, second: Any) -> Any:
    return _define_lanewise(lambda builder, a, b: _define_select("<")(builder, a, b, a, b), first, second)


@intrinsic
def where_at_least(typing_context: Any, value: Any, bound: Any, if_true: Any, if_false: Any) -> Any:
    return _define_lanewise(_define_select(">="), value, bound, if_true, if_false)


@intrinsic
def any_less(typing_context: Any, first: Any, second: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(a.type.count))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return _define_lanewise(emit, first, second, result=types.boolean)


@intrinsic
def square_root(typing_context: Any, vector: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        name = f"llvm.sqrt.v{vector.lanes}f{vector.dtype.bitwidth}"
        function_type = ir.FunctionType(value.type, [value.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [value])

    return _define_lanewise(emit, vector)


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """The sum of all lanes, in every lane."""

    def emit(builder: Any, value: Any) -> Any:
        for bit in range(vector.lanes.bit_length() - 1):
            partners = [lane ^ (1 << bit) for lane in range(vector.lanes)]
            value = builder.fadd(value, emit_shuffle(builder, value, value, partners))
        return value

    return _define_lanewise(emit, vector)


@intrinsic
def replace_low_bits(typing_context: Any, vector: Any, mask: Any, bits: Any) -> Any:
    """Float64 lanes with the mantissa bits in `mask` replaced by `bits`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        keep_mask, new_bits = (
            emit_splat(builder, v, vector.lanes) for v in (builder.not_(values[1]), values[2])
        )
        merged = builder.or_(builder.and_(builder.bitcast(values[0], keep_mask.type), keep_mask), new_bits)
        return builder.bitcast(merged, values[0].type)

    return vector(vector, types.int64, types.int64), generate
