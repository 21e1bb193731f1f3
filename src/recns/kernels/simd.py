"""A vector of 64 floats as one Numba value, so that an accumulator stays in SIMD registers.

Numba keeps an array accumulator in memory, which halves the speed of a sparse product. LLVM
splits the vector type into the processor's registers. Matrices must be C-contiguous float32,
and indices are not bounds-checked.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from recns.kernels import Floats

LANES = 64
PREFETCH_DISTANCE = 16
"""The prefetch distance, in rows."""
MAX_PREFETCH_FLOATS = 4 * LANES
"""The most floats to prefetch per row. The hardware prefetcher loads the remainder."""

_FLOAT, _INT, _BIT = ir.FloatType(), ir.IntType(32), ir.IntType(1)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_WIDTHS = LANES, LANES // 2, LANES // 4
_ZEROS = ir.Constant(_VECTOR, None)


class _SimdVectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("SimdVector")


@register_model(_SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector_type = _SimdVectorType()


def _broadcast(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(empty, value, _INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT, LANES), None))


def _call_intrinsic(builder: Any, name: str, return_type: Any, *args: Any, **flags: Any) -> Any:
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), args, **flags
    )


def _get_address(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """Return the address of matrix[row, start], and the number of floats left in the row."""
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    width = builder.extract_value(matrix.shape, 1)
    address = builder.gep(matrix.data, [builder.add(builder.mul(args[1], width), args[2])])
    remaining = builder.trunc(builder.sub(width, args[2]), _INT)
    return builder.bitcast(address, _VECTOR.as_pointer()), remaining


def _emit_masked(
    builder: Any, remaining: Any, access: Callable[[Any], Any], widths: Any = _WIDTHS
) -> None:
    """Call `access` with the mask of the lanes inside the row. Constant masks are far faster."""
    if not widths:
        positions = ir.Constant(ir.VectorType(_INT, LANES), list(range(LANES)))
        access(builder.icmp_signed("<", positions, _broadcast(builder, remaining)))
        return
    has_width = builder.icmp_signed(
        ">=" if widths[0] == LANES else "==", remaining, _INT(widths[0])
    )
    with builder.if_else(has_width, likely=True) as (constant, otherwise):
        with constant:
            access(ir.Constant(ir.VectorType(_BIT, LANES), [n < widths[0] for n in range(LANES)]))
        with otherwise:
            _emit_masked(builder, remaining, access, widths[1:])


@intrinsic
def load(_: Any, matrix: Any, row: Any, start: Any) -> Any:
    """Return matrix[row, start : start + 64], padded with zeros past the end of the row."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, remaining = _get_address(context, builder, signature, args)
        result, name = cgutils.alloca_once(builder, _VECTOR), "llvm.masked.load.v64f32.p0"

        def access(mask: Any) -> None:
            builder.store(
                _call_intrinsic(builder, name, _VECTOR, address, _INT(4), mask, _ZEROS), result
            )

        _emit_masked(builder, remaining, access)
        return builder.load(result)

    return _vector_type(matrix, types.intp, types.intp), codegen


@intrinsic
def store(_: Any, matrix: Any, row: Any, start: Any, value: Any) -> Any:
    """Set matrix[row, start : start + 64] = value, truncated at the end of the row."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, remaining = _get_address(context, builder, signature, args)
        store = partial(_call_intrinsic, builder, "llvm.masked.store.v64f32.p0", ir.VoidType())
        _emit_masked(builder, remaining, partial(store, args[3], address, _INT(4)))

    return types.void(matrix, types.intp, types.intp, _vector_type), codegen


@intrinsic
def _prefetch(_: Any, matrix: Any, row: Any, start: Any) -> Any:
    """Prefetch the cache line of matrix[row, start]."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, _ = _get_address(context, builder, signature, args)
        _call_intrinsic(
            builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1)
        )

    return types.void(matrix, types.intp, types.intp), codegen


@intrinsic
def fill(_: Any, value: Any) -> Any:
    """Broadcast a scalar to every lane."""
    return _vector_type(types.float32), lambda context, builder, signature, args: _broadcast(
        builder, *args
    )


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return left * right + addend."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_intrinsic(builder, "llvm.fmuladd.v64f32", _VECTOR, *args)

    return _vector_type(_vector_type, _vector_type, _vector_type), codegen


@intrinsic
def zero_unless_above(_: Any, value: Any, threshold: Any) -> Any:
    """Return where(value > threshold, value, 0)."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), args[0], _ZEROS)

    return _vector_type(_vector_type, _vector_type), codegen


@intrinsic
def sum_lanes(_: Any, value: Any) -> Any:

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = "llvm.vector.reduce.fadd.v64f32"
        return _call_intrinsic(builder, name, _FLOAT, _FLOAT(0), *args, fastmath=("reassoc", "nsz"))

    return types.float32(_vector_type), codegen


@intrinsic
def any_above(_: Any, value: Any, threshold: Any) -> Any:
    """Return any(value > threshold)."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        above = builder.fcmp_ordered(">", args[0], _broadcast(builder, args[1]))
        return _call_intrinsic(builder, "llvm.vector.reduce.or.v64i1", _BIT, above)

    return types.boolean(_vector_type, types.float32), codegen


@njit(inline="always")
def prefetch(matrix: Floats, row: int, start: int, count: int) -> None:
    """Prefetch matrix[row, start : start + count]."""
    for column in range(start, min(start + count, matrix.shape[1]), 16):
        _prefetch(matrix, row, column)


@njit(inline="always")
def dot(left: Floats, left_row: int, right: Floats, right_row: int) -> np.float32:
    """Return left[left_row] @ right[right_row]."""
    sums = fill(0)
    for start in range(0, left.shape[1], LANES):
        sums = multiply_add(load(left, left_row, start), load(right, right_row, start), sums)
    return sum_lanes(sums)


@njit(inline="always")
def add_scaled(target: Floats, row: int, weight: float, source: Floats, source_row: int) -> None:
    """Compute target[row] += weight * source[source_row]."""
    for start in range(0, target.shape[1], LANES):
        values = load(source, source_row, start)
        store(target, row, start, multiply_add(fill(weight), values, load(target, row, start)))


@njit(inline="always")
def multiply_four_rows(
    left: Floats, first: int, right: Floats, right_start: int
) -> tuple[Any, Any, Any, Any]:
    """Return left[first : first + 4] @ right[right_start : right_start + left.shape[1]].

    `right` has 64 columns. `left` may have any strides, and is padded with its last row.
    """
    last = len(left) - 1
    row_1, row_2, row_3 = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    sum_0 = sum_1 = sum_2 = sum_3 = fill(0)
    for axis in range(left.shape[1]):
        row = load(right, right_start + axis, 0)
        sum_0 = multiply_add(fill(left[first, axis]), row, sum_0)
        sum_1 = multiply_add(fill(left[row_1, axis]), row, sum_1)
        sum_2 = multiply_add(fill(left[row_2, axis]), row, sum_2)
        sum_3 = multiply_add(fill(left[row_3, axis]), row, sum_3)
    return sum_0, sum_1, sum_2, sum_3
