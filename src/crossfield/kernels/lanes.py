"""Short vectors of float32 for Numba kernels.

Numba vectorises a loop, but cannot keep a row of running sums in registers across one. These vectors can. They are
plain LLVM, which fits them to the registers of any CPU. A position counts elements from the start of a C-ordered
array, and nothing checks its bounds. A count is a constant, or a tuple of that length.

Numba's cache misses edits to this file, so delete the package's `__pycache__` folders after making one.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from crossfield.schema import Array

LINE = 16  # floats in a cache line
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_intrinsic: Callable[[Any], Any] = intrinsic(prefer_literal=True)


class Lanes(types.Type):
    def __init__(self, count: Any) -> None:
        count = count.literal_value if isinstance(count, types.Literal) else len(count)
        super().__init__(f"Lanes({count})")
        # LLVM does well only with lengths that are powers of two.
        lengths = [LINE] * (count // LINE) + [length for length in (8, 4, 2, 1) if count & length]
        self.parts = [ir.VectorType(_FLOAT, length) for length in lengths]


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.LiteralStructType(kind.parts))


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Lanes) -> Iterator[Any]:
    """Of each part, where the first two arguments are an array and a position."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    address = builder.gep(data, [context.cast(builder, arguments[1], signature.args[1], types.intp)])
    for part in lanes.parts:
        yield builder.bitcast(address, part.as_pointer())
        address = builder.gep(address, [_INT(part.count)])


def _parts(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> list[Any]:
    """A number fills every lane."""
    if isinstance(kind, Lanes):
        return cgutils.unpack_tuple(builder, value, len(lanes.parts))
    one = builder.insert_element(
        ir.VectorType(_FLOAT, 1)(None), context.cast(builder, value, kind, types.float32), _INT(0)
    )
    return [builder.shuffle_vector(one, one, ir.VectorType(_INT, part.count)(None)) for part in lanes.parts]


@_intrinsic
def zeros(_: Any, count: Any) -> Any:
    return Lanes(count)(count), lambda context, *_: context.get_constant_null(Lanes(count))


@_intrinsic
def load(_: Any, array: Any, position: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, signature, arguments, Lanes(count))
        return cgutils.make_anonymous_struct(builder, [builder.load(address, align=4) for address in addresses])

    return Lanes(count)(array, position, count), emit


@_intrinsic
def store(_: Any, array: Any, position: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for part, address in enumerate(_addresses(context, builder, signature, arguments, lanes)):
            builder.store(builder.extract_value(arguments[2], part), address, align=4)

    return types.void(array, position, lanes), emit


@_intrinsic
def prefetch(_: Any, array: Any, position: Any, count: Any) -> Any:
    """Asks for what `load` will need soon."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for address in _addresses(context, builder, signature, arguments, Lanes(count)):
            builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), _INT(0), _INT(3), _INT(1)])

    return types.void(array, position, count), emit


@_intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        by_length: dict[int, Any] = {}
        for part in _parts(context, builder, arguments[0], lanes, lanes):
            earlier = by_length.get(part.type.count)
            by_length[part.type.count] = part if earlier is None else builder.fadd(earlier, part, flags=["contract"])
        result = _FLOAT(-0.0)
        for length, part in by_length.items():
            kind = ir.FunctionType(_FLOAT, [_FLOAT, part.type])
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{length}f32")
            result = builder.call(function, [result, part], fastmath=["reassoc"])
        return result

    return types.float32(lanes), emit


@_intrinsic
def if_positive(_: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """Chooses lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sides = zip(*(_parts(context, builder, argument, test, test) for argument in arguments), strict=True)
        parts = [builder.select(builder.fcmp_ordered(">", x, x.type(None)), yes, no) for x, yes, no in sides]
        return cgutils.make_anonymous_struct(builder, parts)

    return test(test, then, otherwise), emit


def _define(instruction: str, *operations: Any) -> None:
    @_intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, Lanes) else right

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            sides = (_parts(context, builder, *side, lanes) for side in zip(arguments, signature.args, strict=True))
            parts = [getattr(builder, instruction)(*pair, flags=["contract"]) for pair in zip(*sides, strict=True)]
            return cgutils.make_anonymous_struct(builder, parts)

        return lanes(left, right), emit

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: apply(left, right)

    for operation in operations:
        overload(operation, strict=False)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul)


@njit(cache=True)
def scratch(size: int) -> Array:
    """Zeros that start at a cache line."""
    floats = np.zeros(size + LINE, np.float32)
    start = -np.int64(floats.ctypes.data) // 4 % LINE
    return floats[start : start + size]
