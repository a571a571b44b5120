"""Eight doubles side by side as a numba type, so that the kernel reads like scalar code and runs as vector code.

Each operation is one correctly rounded IEEE operation per lane. Nothing is reassociated or fused unless the source
says `fma`, so a lane's result depends neither on the other lanes nor on the processor.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8

Lanes = Any
"""WIDTH doubles. A plain number beside one stands for itself in every lane. A comparison with NaN is false."""
Rows = Any
"""A pointer to consecutive Lanes, read and written by index; adding an integer moves it by that many."""
Places = Any
"""The same for integers, which are the offsets of values in a workspace."""

kernel: Callable[[Any], Any] = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
inlined: Callable[[Any], Any] = njit(
    error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True
)

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)


def _new_type(name: str, layout: Any) -> Any:
    kind = type(name, (types.Type,), {})
    register_model(kind)(
        type(
            name,
            (models.PrimitiveModel,),
            {"__init__": lambda s, d, t: models.PrimitiveModel.__init__(s, d, t, layout)},
        )
    )
    globals()[name] = kind  # numba pickles types by name
    kind.__module__ = __name__
    return kind(name)


_lanes = _new_type("_LanesType", _DOUBLES)
_mask = _new_type("_MaskType", _BITS)
_rows = _new_type("_RowsType", _DOUBLES.as_pointer())
_places = _new_type("_PlacesType", ir.IntType(64).as_pointer())


def _splat(builder: Any, value: Any) -> Any:
    index = ir.IntType(32)
    first = builder.insert_element(_DOUBLES(ir.Undefined), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, WIDTH)(None))


def _define(function: Any, result: Any, parameters: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """Teaches numba `function(*parameters) -> result`, where any number can be given for a Lanes or an integer."""
    own = isinstance(function, str)
    function = (lambda *operands: NotImplemented) if own else function

    def typer(*given: Any) -> Any:
        loose = {_lanes: types.Number, types.intp: types.Integer}
        fits = all(g == p or isinstance(g, loose.get(p, ())) for g, p in zip(given, parameters, strict=True))
        return result if fits and (own or any(g in (_lanes, _mask, _rows, _places) for g in given)) else None

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        def convert(value: Any, given: Any, wanted: Any) -> Any:
            if wanted == _lanes != given:
                return _splat(builder, context.cast(builder, value, given, types.float64))
            return context.cast(builder, value, given, wanted)

        return emit(builder, *map(convert, operands, signature.args, parameters))

    typers = [lambda a: typer(a), lambda a, b: typer(a, b), lambda a, b, c: typer(a, b, c)]
    type_callable(function)(lambda context: typers[len(parameters) - 1])
    if own:
        lower_builtin(function, types.VarArg(types.Any))(lower)
    else:
        exact = [types.Integer if p == types.intp else p for p in parameters]
        lower_builtin(function, *exact)(lower)
        for place in (i for i, p in enumerate(parameters) if p == _lanes and len(parameters) > 1):
            lower_builtin(function, *exact[:place], types.Number, *exact[place + 1 :])(lower)
    return function


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *operands: Any) -> Any:
        signature = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(operands))
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f64"), operands
        )

    return emit


def _compare(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _store(builder: Any, rows: Any, index: Any, value: Any) -> Any:
    builder.store(value, builder.gep(rows, [index]), align=8)
    return cgutils.voidptr_t(None)


def _cell(builder: Any, rows: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(rows, ir.DoubleType().as_pointer()), [index])


def _singles(builder: Any, rows: Any, index: Any) -> Any:
    singles = builder.bitcast(rows, ir.VectorType(ir.FloatType(), WIDTH).as_pointer())
    return builder.fpext(builder.load(builder.gep(singles, [index]), align=4), _DOUBLES)


def _power_of_two(builder: Any, exponent: Any) -> Any:
    biased = builder.fadd(exponent, _DOUBLES([2.0**52 + 1023] * WIDTH))
    return builder.bitcast(builder.shl(builder.bitcast(biased, _INTEGERS), _INTEGERS([52] * WIDTH)), _DOUBLES)


def _binary_exponent(builder: Any, x: Any) -> Any:
    biased = builder.lshr(builder.bitcast(x, _INTEGERS), _INTEGERS([52] * WIDTH))
    return builder.sitofp(builder.sub(biased, _INTEGERS([1023] * WIDTH)), _DOUBLES)


_ONE, _TWO = (_lanes,), (_lanes, _lanes)
for _name, _emit in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    for _prefix in "", "i":
        _define(getattr(operator, _prefix + _name), _lanes, _TWO, getattr(ir.IRBuilder, _emit))
for _name, _emit in ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="):
    _define(getattr(operator, _name), _mask, _TWO, _compare(_emit))
_define(operator.neg, _lanes, _ONE, ir.IRBuilder.fneg)
_define(abs, _lanes, _ONE, _llvm("fabs"))
_define(operator.and_, _mask, (_mask, _mask), ir.IRBuilder.and_)
_define(operator.or_, _mask, (_mask, _mask), ir.IRBuilder.or_)
_define(operator.invert, _mask, (_mask,), lambda b, mask: b.xor(mask, _BITS([1] * WIDTH)))
_define(operator.add, _rows, (_rows, types.intp), lambda b, rows, i: b.gep(rows, [i]))
_define(operator.getitem, _lanes, (_rows, types.intp), lambda b, rows, i: b.load(b.gep(rows, [i]), align=8))
_define(operator.add, _places, (_places, types.intp), lambda b, places, i: b.gep(places, [i]))
_define(operator.getitem, types.intp, (_places, types.intp), lambda b, places, i: b.load(b.gep(places, [i])))
_define(operator.setitem, types.none, (_rows, types.intp, _lanes), _store)
_define(operator.setitem, types.none, (_places, types.intp, types.intp), _store)
_define(operator.ne, types.boolean, (_rows, _rows), lambda b, x, y: b.icmp_unsigned("!=", x, y))

splat = _define("splat", _lanes, _ONE, lambda b, x: x)
fma = _define("fma", _lanes, (_lanes,) * 3, _llvm("fma"))
sqrt = _define("sqrt", _lanes, _ONE, _llvm("sqrt"))
floor = _define("floor", _lanes, _ONE, _llvm("floor"))
where = _define("where", _lanes, (_mask, _lanes, _lanes), ir.IRBuilder.select)
some = _define(
    "some",
    types.boolean,
    (_mask,),
    lambda b, m: b.icmp_unsigned("!=", b.bitcast(m, ir.IntType(WIDTH)), ir.IntType(WIDTH)(0)),
)
larger = _define("larger", _lanes, _TWO, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
smaller = _define("smaller", _lanes, _TWO, lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
"""Both give their second operand if either is NaN."""
power_of_two = _define("power_of_two", _lanes, _ONE, _power_of_two)
"""2 ** n, for a whole n from -1022 to 1023."""
binary_exponent = _define("binary_exponent", _lanes, _ONE, _binary_exponent)
"""floor(log2(x)), for a positive normal x."""

rows_at = _define("rows_at", _rows, (types.intp,), lambda b, address: b.inttoptr(address, _DOUBLES.as_pointer()))
places_at = _define("places_at", _places, (types.intp,), lambda b, at: b.inttoptr(at, ir.IntType(64).as_pointer()))
places_in = _define("places_in", _places, (_rows,), lambda b, rows: b.bitcast(rows, ir.IntType(64).as_pointer()))
singles = _define("singles", _lanes, (_rows, types.intp), _singles)
"""As indexing, for rows of float32 numbers, which take half the space."""
peek = _define("peek", types.float64, (_rows, types.intp), lambda b, rows, i: b.load(_cell(b, rows, i)))
"""The double at `row * WIDTH + lane`."""
poke = _define(
    "poke",
    types.none,
    (_rows, types.intp, types.float64),
    lambda b, rows, i, x: (b.store(x, _cell(b, rows, i)), cgutils.voidptr_t(None))[1],
)


@intrinsic
def many_registers(_: Any) -> Any:
    """A constant: whether the processor's registers hold 32 Lanes, as with AVX-512. Those of AVX2 and NEON hold 8.

    It may decide only which sums are computed side by side, never the order of the terms in one.
    """

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return context.get_constant(types.boolean, "+avx512f" in context.codegen().magic_tuple()[2])

    return types.boolean(), lower


@intrinsic
def take_ticket(_: Any, counter: Any) -> Any:
    """Adds one to counter[0] atomically, and gives its earlier value."""

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        address = context.make_array(counter)(context, builder, operands[0]).data
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), lower
