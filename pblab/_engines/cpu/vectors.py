"""LLVM's portable vectors, for Numba. A loop over packed bits is not one that the compiler vectorises by itself.

Vectors take the operators + − * / & | ^ << >>, with a scalar on either side.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pblab._engines.cpu.cache import target

HAS_MASK_REGISTERS = "+avx512f" in target()[2]
ROW_LENGTH = 8  # for `load_row` and `gather_rows`. It divides the lanes of every vector

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(name=f"Vector({dtype}, {count})")


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count))


def _vector_of(array: Any) -> Vector:
    """Several registers wide, so that one's latency hides behind the others' work."""
    if array.dtype == types.int16:
        return Vector(array.dtype, 32)
    # The generator's state fills 16 registers at four each, which is all that AVX2 has.
    registers = 4 if HAS_MASK_REGISTERS or isinstance(array.dtype, types.Float) else 2
    return Vector(array.dtype, registers * (512 if HAS_MASK_REGISTERS else 256) // array.dtype.bitwidth)


def _pick(builder: Any, first: Any, second: Any, places: Any) -> Any:
    places = list(places)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(places)), places))


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, vector.dtype), _INT32(0))
    return _pick(builder, first, empty, [0] * vector.count)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, element: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), element.as_pointer())


def _add(builder: Any, vector: Vector, first: Any, second: Any) -> Any:
    return (builder.fadd if isinstance(vector.dtype, types.Float) else builder.add)(first, second)


def _define(function: Any, on_integers: str, on_floats: str = "") -> None:
    @type_callable(function)
    def result_type(context: Any) -> Any:
        return lambda left, right: next((side for side in (left, right) if isinstance(side, Vector)), None)

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    @lower_builtin(function, types.Number, Vector)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = signature.return_type
        sides = [_broadcast(context, builder, *side, vector) for side in zip(values, signature.args, strict=True)]
        return getattr(builder, on_floats if isinstance(vector.dtype, types.Float) else on_integers)(*sides)


_define(operator.add, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.truediv, "", "fdiv")
_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")
_define(operator.lshift, "shl")
_define(operator.rshift, "lshr")


@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """How many of this array's elements make a vector."""
    return types.int64(array), lambda *_: _INT64(_vector_of(array).count)


@intrinsic
def filled(typing: Any, array: Any, value: Any) -> Any:
    """A vector of this array's kind with the value in every lane."""
    vector = _vector_of(array)
    return vector(array, value), lambda context, builder, _, args: _broadcast(context, builder, args[1], value, vector)


@intrinsic
def lane_numbers(typing: Any, array: Any) -> Any:
    """The vector 0, 1, 2, …"""
    vector = _vector_of(array)
    return vector(array), lambda context, *_: context.get_value_type(vector)(list(range(vector.count)))


@intrinsic
def pointer_to(typing: Any, array: Any, index: Any) -> Any:
    """In place of a slice, which a function without reference counts cannot return."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _pointer(context, builder, array, args[0], args[1], context.get_value_type(array.dtype))

    return types.CPointer(array.dtype)(array, types.int64), code


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_value_type(signature.return_type)
        return builder.load(_pointer(context, builder, array, args[0], args[1], element), align=2)

    return _vector_of(array)(array, types.int64), code


@intrinsic
def load_row(typing: Any, array: Any, row: Any) -> Any:
    """Of an array [rows, ROW_LENGTH], as a short vector."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_value_type(signature.return_type)
        index = builder.mul(args[1], _INT64(ROW_LENGTH))
        return builder.load(_pointer(context, builder, array, args[0], index, element), align=2)

    return Vector(array.dtype, ROW_LENGTH)(array, types.int64), code


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, array, args[0], args[1], args[2].type), align=2)
        return context.get_dummy_value()

    return types.none(array, types.int64, vector), code


@intrinsic
def widened(typing: Any, vector: Any) -> Any:
    """The same lanes in float64 or int32."""
    floating = isinstance(vector.dtype, types.Float)
    wide = Vector(types.float64 if floating else types.int32, vector.count)

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        extend = builder.fpext if floating else builder.sext
        return args[0] if vector == wide else extend(args[0], context.get_value_type(wide))

    return wide(vector), code


@intrinsic
def reinterpreted(typing: Any, vector: Any) -> Any:
    """The same bits, as float64 if they were int64, and the other way round."""
    result = Vector(types.float64 if vector.dtype == types.int64 else types.int64, vector.count)
    return result(vector), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(result))


@intrinsic
def rounded(typing: Any, vector: Any, factor: Any) -> Any:
    """The nearest int16 to each lane times the factor. Added to 1.5 × 2^digits, it ends up in the lowest bits."""
    result = Vector(types.int16, vector.count)
    bits = vector.dtype.bitwidth

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shift = args[0].type([1.5 * 2.0 ** (52 if bits == 64 else 23)] * vector.count)
        shifted = _multiply_add(builder, args[0], _broadcast(context, builder, args[1], factor, vector), shift)
        pieces = builder.bitcast(shifted, ir.VectorType(ir.IntType(16), vector.count * bits // 16))
        return _pick(builder, pieces, pieces, range(0, pieces.type.count, bits // 16))

    return result(vector, factor), code


def _folded(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := value.type.count // 2) > 0:
        value = combine(*(_pick(builder, value, value, range(first, first + half)) for first in (0, half)))
    return builder.extract_element(value, _INT32(0))


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, always in one order."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _folded(builder, args[0], lambda low, high: _add(builder, vector, low, high))

    return vector.dtype(vector), code


@intrinsic
def totals(typing: Any, vectors: Any) -> Any:
    """The `total` of each of some vectors of integers, in fewer steps than one at a time."""
    result = types.UniTuple(vectors.dtype.dtype, len(vectors))

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def halved(value: Any, neighbours: bool) -> Any:
            count = value.type.count
            parts = (
                (range(0, count, 2), range(1, count, 2))
                if neighbours
                else (range(count // 2), range(count // 2, count))
            )
            return builder.add(*(_pick(builder, value, value, part) for part in parts))

        joined = _joined(builder, [halved(value, False) for value in cgutils.unpack_tuple(builder, args[0])])
        while joined.type.count > len(vectors):
            joined = halved(joined, True)
        sums = [builder.extract_element(joined, _INT32(k)) for k in range(len(vectors))]
        return context.make_tuple(builder, result, sums)

    return result(vectors), code


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _folded(builder, args[0], lambda x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))

    return vector.dtype(vector), code


def _builtin(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * len(vectors)), name)
    return builder.call(function, vectors)


def _multiply_add(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    return _builtin(builder, "fmuladd", first, second, addend)


@intrinsic
def root(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, args: _builtin(builder, "sqrt", *args)


@intrinsic
def where_positive(typing: Any, test: Any, vector: Any, otherwise: Any) -> Any:
    """The vector in the lanes where `test` is above 0, and a number in the others."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_positive = builder.fcmp_ordered(">", args[0], args[0].type(None))
        return builder.select(is_positive, args[1], _broadcast(context, builder, args[2], otherwise, vector))

    return vector(test, vector, otherwise), code


@intrinsic
def add_where(typing: Any, bits: Any, index: Any, vector: Any, addend: Any) -> Any:
    """The vector, plus the addend in the lanes whose bits are set. `index` counts the bits in whole vectors."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.gep(builder.bitcast(args[0], ir.IntType(vector.count).as_pointer()), [args[1]])
        mask = builder.load(pointer, align=1)
        sums, terms = args[2:]
        if HAS_MASK_REGISTERS:
            flags = builder.bitcast(mask, ir.VectorType(ir.IntType(1), vector.count))
            return builder.select(flags, _add(builder, vector, sums, terms), sums)
        if vector.dtype == types.int16:
            return builder.add(
                sums, builder.select(_are_set(context, builder, pointer, vector), terms, terms.type(None))
            )
        return _multiply_add(builder, _zeros_and_ones(context, builder, mask, vector), terms, sums)

    return vector(bits, types.int64, vector, vector), code


@intrinsic
def signed(typing: Any, bits: Any, index: Any, vector: Any) -> Any:
    """The vector in the lanes whose bits are set, and its negative in the others."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.gep(builder.bitcast(args[0], ir.IntType(vector.count).as_pointer()), [args[1]])
        mask = builder.load(pointer, align=1)
        plus = args[2]
        minus = builder.fneg(args[2])
        if HAS_MASK_REGISTERS:
            return builder.select(builder.bitcast(mask, ir.VectorType(ir.IntType(1), vector.count)), plus, minus)
        return _multiply_add(builder, _zeros_and_ones(context, builder, mask, vector), builder.fadd(plus, plus), minus)

    return vector(bits, types.int64, vector), code


def _are_set(context: Any, builder: Any, pointer: Any, vector: Vector) -> Any:
    """Each lane gets a copy of its 16 bits, and tests its own."""
    piece = Vector(types.int16, 16)
    words = builder.bitcast(pointer, ir.IntType(16).as_pointer())
    own = context.get_value_type(piece)([1 << bit for bit in range(16)])
    loaded = (builder.load(builder.gep(words, [_INT32(k)]), align=1) for k in range(vector.count // 16))
    copies = (_broadcast(context, builder, word, types.int16, piece) for word in loaded)
    return _joined(builder, [builder.icmp_unsigned("==", builder.and_(copy, own), own) for copy in copies])


def _zeros_and_ones(context: Any, builder: Any, mask: Any, vector: Vector) -> Any:
    """Without mask registers it is quickest to look each 32-byte piece up in a table."""
    width = 256 // vector.dtype.bitwidth
    piece = ir.VectorType(context.get_value_type(vector.dtype), width)
    name = f"pblab_bits_{vector.dtype}"
    if name not in builder.module.globals:
        rows = [piece([float(row >> bit & 1) for bit in range(width)]) for row in range(2**width)]
        cgutils.global_constant(builder.module, name, ir.ArrayType(piece, len(rows))(rows)).align = 32
    table = builder.module.globals[name]
    wide = builder.zext(mask, _INT64)
    places = [builder.and_(builder.lshr(wide, _INT64(k)), _INT64(2**width - 1)) for k in range(0, vector.count, width)]
    return _joined(builder, [builder.load(builder.gep(table, [_INT32(0), place])) for place in places])


def _joined(builder: Any, pieces: list[Any]) -> Any:
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [_pick(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return pieces[0]


@intrinsic
def any_set(typing: Any, vector: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.or.v{vector.count}i64"
        kind = ir.FunctionType(_INT64, [args[0].type])
        union = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)
        return builder.icmp_unsigned("!=", union, _INT64(0))

    return types.boolean(vector), code


@intrinsic
def store_pairs(typing: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Stores first[0], second[0], first[1], second[1], …"""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        both = _pick(builder, args[2], args[3], (k // 2 + k % 2 * first.count for k in range(2 * first.count)))
        builder.store(both, _pointer(context, builder, array, args[0], args[1], both.type), align=1)
        return context.get_dummy_value()

    return types.none(array, types.int64, first, second), code


@intrinsic
def add_product(typing: Any, vector: Any, first: Any, second: Any) -> Any:
    return vector(vector, first, second), lambda _, builder, __, args: _multiply_add(builder, args[1], args[2], args[0])


@intrinsic
def accumulate(typing: Any, total: Any, term: Any) -> Any:
    """A sum of scalars that the compiler may reorder, and so vectorise. Nothing else in its loop is reordered."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(
            args[0],
            context.cast(builder, args[1], term, total),
            flags=(
                "reassoc",
                "contract",
            ),
        )

    return total(total, term), code


@intrinsic
def prefer_wide_vectors(typing: Any) -> Any:
    """Lets the compiler's own vectors in this function have 512 bits, where on Intel's processors it takes 256."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if HAS_MASK_REGISTERS:
            set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite does not know its name
        return context.get_dummy_value()

    return types.none(), code


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, args[0], args[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[_INT32] * 3])
        for_reading_into_the_second_cache = [_INT32(0), _INT32(2), _INT32(1)]
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, *for_reading_into_the_second_cache])
        return context.get_dummy_value()

    return types.none(array, types.int64), code


def _cells(context: Any, builder: Any, array_type: Any, array: Any, places: Any) -> Iterator[tuple[Any, Any]]:
    data = context.make_array(array_type)(context, builder, array).data
    for lane in map(_INT32, range(places.type.count)):
        yield lane, builder.gep(data, [builder.extract_element(places, lane)])


@intrinsic
def gather(typing: Any, array: Any, places: Any) -> Any:
    """array[places], for vectors of integers."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[1]
        for lane, cell in _cells(context, builder, array, *args):
            vector = builder.insert_element(vector, builder.load(cell), lane)
        return vector

    return places(array, places), code


@intrinsic
def gather_rows(typing: Any, array: Any, places: Any) -> Any:
    """array[places + k] for each k below ROW_LENGTH. Transposing whole rows is quicker than a gather for each k."""
    result = types.UniTuple(Vector(array.dtype, places.count), ROW_LENGTH)

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def transposed(rows: list[Any]) -> list[Any]:
            if len(rows) == 1:
                return rows
            pairs = list(zip(rows[::2], rows[1::2], strict=True))
            halves = ([_pick(builder, *pair, range(k, 2 * ROW_LENGTH, 2)) for pair in pairs] for k in (0, 1))
            return [column for two in zip(*map(transposed, halves), strict=True) for column in two]

        row = ir.VectorType(context.get_value_type(array.dtype), ROW_LENGTH).as_pointer()
        rows = [builder.load(builder.bitcast(cell, row), align=2) for _, cell in _cells(context, builder, array, *args)]
        squares = (transposed(rows[k : k + ROW_LENGTH]) for k in range(0, len(rows), ROW_LENGTH))
        return context.make_tuple(builder, result, [_joined(builder, [*parts]) for parts in zip(*squares, strict=True)])

    return result(array, places), code


@intrinsic
def scatter(typing: Any, array: Any, places: Any, vector: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for lane, cell in _cells(context, builder, array, *args[:2]):
            builder.store(builder.extract_element(args[2], lane), cell)
        return context.get_dummy_value()

    return types.none(array, places, vector), code
