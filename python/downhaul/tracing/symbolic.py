"""Sizes that may differ from call to call: polynomials over symbols, which behave as ints.

A question that the polynomial cannot answer becomes a guard, so code that knows nothing of
symbols is right with them, only less general. No guard can see a size that depends on data:
`_assume_zero` says what happens instead.
"""

from __future__ import annotations

import itertools
import operator
import random
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from downhaul.locating import is_user_file
from downhaul.tracing import polynomials
from downhaul.tracing.number import RuntimeNumber, of_value
from downhaul.tracing.polynomials import Terms

if TYPE_CHECKING:
    from downhaul.tracing.tensor import Tensor
    from downhaul.tracing.trace import Input

type Size = int | SymbolicSize

# Larger polynomials are no sizes, and are left to Python's own arithmetic.
_MAX_TERMS = 64
# More than any memory holds.
_MAX_DATA_SIZE = 2**56

_ages = itertools.count()
_large_values = random.Random(0)


class Symbol:
    """An int of the call: an input's size, a Python int, a quotient, or a count of data."""

    __slots__ = (
        "age",
        "axis_of",
        "generic",
        "is_data",
        "is_size",
        "memo",
        "number",
        "quotient",
        "value",
    )

    def __init__(
        self, number: Any, is_size: bool, quotient: tuple[Size, Size] | None, is_data: bool = False
    ) -> None:
        self.age = next(_ages)
        self.number = number
        self.is_size = is_size
        self.is_data = is_data
        self.quotient = quotient
        self.axis_of: tuple[Input, int] | None = None
        # What a guard has shown it to equal.
        self.value: Size | None = None
        # Guards and quotients of the polynomials whose newest symbol this is.
        self.memo: dict[Any, Any] = {}
        self.generic = _large_values.randrange(2**40, 2**41)


def symbol(number: RuntimeNumber, is_size: bool = True) -> SymbolicSize:
    """The symbol of a run-time int. Only a size is known not to be negative."""
    if type(number) is SymbolicSize:
        return number
    if not hasattr(number, "_symbol"):
        number._symbol = SymbolicSize({(Symbol(number, is_size, None),): 1})
    return number._symbol


def simplified(size: Size) -> Size:
    """A size with all that guards have shown put in."""
    if type(size) is not SymbolicSize:
        return size
    for monomial in size.terms:
        for factor in monomial:
            if factor.value is not None:
                size.simpler = simplified(
                    polynomials.evaluate(
                        size.terms, lambda s: _of(s) if s.value is None else s.value
                    )
                    if size.simpler is None
                    else size.simpler
                )
                return size.simpler
    return size


def depends_on_data(*sizes: object) -> bool:
    return any(type(size) is SymbolicSize and _has_data(size.terms) for size in sizes)


def _has_data(terms: Terms) -> bool:
    return any(factor.is_data for monomial in terms for factor in monomial)


def generic(size: Size) -> int:
    """A size's value if all symbols were large and unrelated."""
    size = simplified(size)
    return (
        polynomials.evaluate(size.terms, lambda s: s.generic)
        if isinstance(size, SymbolicSize)
        else size
    )


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are equal in every call. Guards nothing."""
    if type(a) is int and type(b) is int:
        return a == b
    return a is b or _terms(a) == _terms(b)


def is_surely_less(a: Any, b: Any) -> bool:
    """Whether a < b in every call. Guards nothing."""
    if type(a) is not SymbolicSize and type(b) is not SymbolicSize:
        return bool(a < b)
    return _is_nonnegative(polynomials.add(polynomials.add(_terms(b), _terms(a), -1), {(): -1}))


def exact_quotient(a: Size, b: Size) -> Size | None:
    """a / b, if that is a polynomial."""
    quotient = polynomials.divide(_terms(a), _terms(b))
    return None if quotient is None else _size(quotient)


def _of(factor: Symbol) -> SymbolicSize:
    return SymbolicSize({(factor,): 1})


def _terms(size: Size) -> Terms:
    size = simplified(size)
    if type(size) is SymbolicSize:
        return size.terms
    return {(): int(size)} if size else {}


def _size(terms: Terms) -> Size:
    return SymbolicSize(terms) if any(terms) else terms.get((), 0)


def _is_nonnegative(terms: Terms) -> bool:
    return all(
        value > 0 and all(factor.is_size for factor in monomial)
        for monomial, value in terms.items()
    )


def _memoized[T](terms: Terms, question: object, answer: Callable[[], T]) -> T:
    newest = max((factor for monomial in terms for factor in monomial), key=lambda s: s.age)
    key = (question, frozenset(terms.items()))
    memo = newest.memo
    if _has_data(terms):
        from downhaul.tracing.trace import current_trace  # which imports this module

        # The answer is made of ops, so holds only in their block.
        memo = current_trace().builder.memo
    if key not in memo:
        memo[key] = answer()
    result: T = memo[key]
    return result


def _side(terms: Terms, sign: int) -> Size:
    """The terms of one sign, as one side of a comparison."""
    return _size({monomial: sign * value for monomial, value in terms.items() if sign * value > 0})


def _ask(relation: Callable[[Any, Any], Any], terms: Terms) -> Any:
    """How a polynomial compares with 0: a guarded bool, or a traced one if it depends on data."""
    return _memoized(
        terms, relation, lambda: relation(_number(_side(terms, 1)), _number(_side(terms, -1)))
    )


def _is_negative(terms: Terms) -> Any:
    if _is_nonnegative(terms):
        return False
    if _is_nonnegative(polynomials.add({(): -1}, terms, -1)):
        return True
    if _has_data(terms) and abs(terms.get((), 0)) > _MAX_DATA_SIZE:
        return terms[()] < 0
    return _ask(operator.lt, terms)


def _assume_zero(terms: Terms) -> Any:
    """Library code gets the answer that lets it go on, and compiled code checks that answer.

    It asks `a == b` and `size == 0` in order to raise. Other questions choose among ways to go on.
    Those, and the user's, get a traced bool.
    """
    from downhaul.tracing import data_sizes  # which imports this module

    frame = sys._getframe(1)
    while frame.f_code.co_filename == __file__ and frame.f_back:
        frame = frame.f_back
    if is_user_file(frame.f_code.co_filename):
        return _ask(operator.eq, terms)
    if len(terms) == 1:
        data_sizes.require_some(SymbolicSize(terms))
        return False
    is_about_one = () in terms and len(terms) == 2 and sum(terms.values()) == 0
    if is_about_one or any(factor.quotient for monomial in terms for factor in monomial):
        return _ask(operator.eq, terms)
    data_sizes.require_equal(_side(terms, 1), _side(terms, -1))
    return True


def _negation(answer: Any) -> Any:
    return answer ^ True


def _is_zero(terms: Terms) -> Any:
    if not any(terms):
        return not terms
    if _is_nonnegative(polynomials.add(terms, {(): -1})) or _is_nonnegative(
        polynomials.add({(): -1}, terms, -1)
    ):
        return False
    if _has_data(terms):
        return _assume_zero(terms)
    # Of n * d == n * 768, the likely reason says more.
    if len(terms) > 1:
        for factor in set.intersection(*map(set, terms)):
            cofactor = exact_quotient(SymbolicSize(terms), _of(factor))
            if cofactor is not None and _is_zero(_terms(cofactor)):
                return True
            break
    if not _ask(operator.eq, terms):
        return False
    _solve(terms)
    return True


def _solve(terms: Terms) -> None:
    """Notes what a polynomial's being 0 says of a symbol, if that is a constant or another one."""
    newest, *others = sorted(terms, key=polynomials.rank, reverse=True)
    if others == [()] and terms[()] == -terms[newest] and all(s.is_size for s in newest):
        # A product of sizes is 1 only if each is.
        for factor in newest:
            factor.value = 1
        return
    if len(newest) > 1 or len(others) > 1:
        return
    if not others or not others[0]:
        newest[0].value = -terms.get((), 0) // terms[newest]
    elif terms[others[0]] == -terms[newest]:
        # The back end knows most about an input's axis, and a quotient must not define its parts.
        kept, replaced = sorted(
            (newest[0], others[0][0]), key=lambda s: (bool(s.quotient), not s.axis_of, s.age)
        )
        replaced.value = _of(kept)


def _is_tame(size: Size) -> bool:
    """Whether compiled code can compute a number. Only the call path notices an overflow."""
    return all(
        abs(value) <= 2**16 and len(monomial) <= 1 and all(factor.axis_of for factor in monomial)
        for monomial, value in _terms(size).items()
    )


def _floor_quotient(a: Size, b: Size) -> Size | None:
    if depends_on_data(a, b) and (depends_on_data(b) or not is_surely_less(-1, a)):
        return None
    if b == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if a < 0 or b < 0:
        return None
    a, b = simplified(a), simplified(b)
    if type(a) is int and type(b) is int:
        return a // b
    is_data = depends_on_data(a)
    operands = (a, b) if is_data or (_is_tame(a) and _is_tame(b)) else None
    return _memoized(
        _terms(b) | _terms(a),
        (frozenset(_terms(a).items()), frozenset(_terms(b).items())),
        lambda: _of(Symbol(_number(a) // _number(b), True, operands, is_data)),
    )


def _remainder(a: Size, b: Size) -> Size | None:
    quotient = _floor_quotient(a, b)
    return None if quotient is None else _size(polynomials.add(_terms(a), _terms(quotient * b), -1))


def _number(value: Any) -> Any:
    return value.number() if type(value) is SymbolicSize else value


def _operator(
    function: Callable[..., Any],
    on_sizes: Callable[[Size, Size], Any] | None = None,
    reflected: bool = False,
) -> Callable[..., Any]:
    """An operator that stays a polynomial if it can, and is otherwise left to the numbers."""

    def method(self: SymbolicSize, other: Any) -> Any:
        kind = type(other)
        if not issubclass(kind, int | float | RuntimeNumber | np.generic):
            return NotImplemented
        is_int = other.python_type is int if issubclass(kind, RuntimeNumber) else kind is int
        if on_sizes and is_int:
            size = other if kind is int else symbol(other, is_size=False)
            result = on_sizes(size, self) if reflected else on_sizes(self, size)
            if result is not None and (type(result) is not SymbolicSize or _is_small(result.terms)):
                return result
        operands = (_number(self), _number(other))
        return function(*(operands[::-1] if reflected else operands))

    return method


def _is_small(terms: Terms) -> bool:
    return len(terms) <= _MAX_TERMS and all(
        len(monomial) <= _MAX_TERMS and abs(value) < 2**63 for monomial, value in terms.items()
    )


def _difference(a: Size, b: Size) -> Terms:
    return polynomials.add(_terms(a), _terms(b), -1)


def _of_number(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *arguments: function(self.number(), *arguments)


def _messages() -> Any:
    from downhaul.tracing import messages  # which imports this module

    return messages


def _add(a: Size, b: Size) -> Size:
    return _size(polynomials.add(_terms(a), _terms(b)))


def _subtract(a: Size, b: Size) -> Size:
    return _size(_difference(a, b))


def _multiply(a: Size, b: Size) -> Size:
    if type(a) is int and a == 1:
        return simplified(b)
    return _size(polynomials.multiply(_terms(a), _terms(b)))


class SymbolicSize(RuntimeNumber):
    """A polynomial that is not a constant. `isinstance` says that it is an int."""

    __slots__ = ("simpler", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.simpler: Size | None = None

    @property
    def python_type(self) -> type[int]:
        return int

    __class__ = python_type  # type: ignore[assignment]

    def symbols(self) -> Iterable[Symbol]:
        return itertools.chain.from_iterable(self.terms)

    def number(self) -> Any:
        """The same value, as an int or a run-time number that the call path computes."""
        terms = _terms(self)
        if not any(terms):
            return terms.get((), 0)
        return _memoized(terms, "number", lambda: polynomials.evaluate(terms, lambda s: s.number))

    def as_size(self) -> Size:
        return simplified(self)

    def as_tensor(self) -> Tensor:
        from downhaul.tracing.tensor import size_tensor  # which imports this module

        if _is_tame(self) or _has_data(self.terms) or type(number := self.number()) is int:
            return size_tensor(self)
        result: Tensor = number.as_tensor()
        return result

    def specialize(self) -> int:
        number = self.number()
        value = number if type(number) is int else operator.index(number)
        if any(terms := _difference(self, value)):
            _solve(terms)
        return value

    def __bool__(self) -> bool:
        return not _is_zero(_terms(self))

    def __neg__(self) -> Size:
        return _subtract(0, self)

    def __pos__(self) -> Size:
        return self

    def __abs__(self) -> Size:
        return -self if self < 0 else self

    def __repr__(self) -> str:
        return _messages().text_of(self, "?", "r") if depends_on_data(self) else format(self)

    def __format__(self, specification: str) -> str:
        if depends_on_data(self):
            text: str = _messages().text_of(self, "?", "", specification)
            return text
        return format(self.specialize(), specification)

    def __copy__(self) -> SymbolicSize:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"'int' object has no attribute '{name}'")
        return getattr(self.number(), name)

    __add__ = _operator(operator.add, _add)
    __sub__ = _operator(operator.sub, _subtract)
    __mul__ = _operator(operator.mul, _multiply)
    __floordiv__ = _operator(operator.floordiv, _floor_quotient)
    __mod__ = _operator(operator.mod, _remainder)
    __truediv__ = _operator(operator.truediv)
    __divmod__ = _operator(divmod)
    __pow__ = _operator(pow)
    __lshift__ = _operator(operator.lshift)
    __rshift__ = _operator(operator.rshift)
    __and__ = _operator(operator.and_)
    __or__ = _operator(operator.or_)
    __xor__ = _operator(operator.xor)

    __radd__ = _operator(operator.add, _add, reflected=True)
    __rsub__ = _operator(operator.sub, _subtract, reflected=True)
    __rmul__ = _operator(operator.mul, _multiply, reflected=True)
    __rfloordiv__ = _operator(operator.floordiv, _floor_quotient, reflected=True)
    __rmod__ = _operator(operator.mod, _remainder, reflected=True)
    __rtruediv__ = _operator(operator.truediv, reflected=True)
    __rdivmod__ = _operator(divmod, reflected=True)
    __rpow__ = _operator(pow, reflected=True)
    __rlshift__ = _operator(operator.lshift, reflected=True)
    __rrshift__ = _operator(operator.rshift, reflected=True)
    __rand__ = _operator(operator.and_, reflected=True)
    __ror__ = _operator(operator.or_, reflected=True)
    __rxor__ = _operator(operator.xor, reflected=True)

    __lt__ = _operator(operator.lt, lambda a, b: _is_negative(_difference(a, b)))
    __gt__ = _operator(operator.gt, lambda a, b: _is_negative(_difference(b, a)))
    __le__ = _operator(operator.le, lambda a, b: _negation(_is_negative(_difference(b, a))))
    __ge__ = _operator(operator.ge, lambda a, b: _negation(_is_negative(_difference(a, b))))
    __eq__ = _operator(operator.eq, lambda a, b: _is_zero(_difference(a, b)))
    __ne__ = _operator(operator.ne, lambda a, b: _negation(_is_zero(_difference(a, b))))

    __invert__ = _of_number(operator.invert)
    __round__ = _of_number(round)
    __trunc__ = __floor__ = __ceil__ = __pos__

    __index__ = of_value(int)
    __int__ = of_value(int)
    __float__ = of_value(float)
    __complex__ = of_value(complex)
    __hash__ = of_value(hash)

    # A NumPy scalar on the left then leaves the operator to this class.
    __array_ufunc__ = None
