"""What rewritten code really calls when it calls something.

The user's own functions need nothing here, since the frame hook swaps them for their copies.
"""

import collections
import functools
import itertools
import operator
import string
import sys
import threading
import warnings
from collections.abc import Callable
from types import BuiltinMethodType, MethodType, MethodWrapperType, SimpleNamespace
from typing import Any

from downhaul._native import MISSING
from downhaul.errors import UnsupportedError
from downhaul.locating import is_user_file, user_frame
from downhaul.tracing.capture import attributes, bodies, libraries, printing, replacements
from downhaul.tracing.capture.containers import Container, plain
from downhaul.tracing.capture.identities import Identity
from downhaul.tracing.capture.numbers import as_number, is_number
from downhaul.tracing.capture.opaque import Opaque
from downhaul.tracing.capture.places import UNBOUND
from downhaul.tracing.capture.scope import Scope, current_scope
from downhaul.tracing.capture.wrappers import Fixture, Wrapper
from downhaul.tracing.messages import with_types

# These call one of their arguments from C.
_HIGHER_ORDER = (
    *(map, filter, sorted, min, max, iter, functools.reduce, collections.defaultdict),
    *(itertools.accumulate, itertools.starmap, itertools.groupby, itertools.filterfalse),
    *(itertools.takewhile, itertools.dropwhile, functools.cmp_to_key, operator.call),
)
# The functions of the output modules that write something, and give nothing.
_WRITING = ("debug", "info", "warning", "error", "exception", "critical", "log", "pprint", "pp")
_NUMERIC = (int, float, bool, complex)
_UNTRACEABLE = (eval, exec, open, input, breakpoint, memoryview, operator.methodcaller)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    scope = current_scope()
    while type(function) in (MethodType, MethodWrapperType, functools.partial):
        if type(function) is functools.partial:
            function, args, kwargs = function.func, function.args + args, function.keywords | kwargs
        elif type(function) is MethodType:
            function, args = function.__func__, (function.__self__, *args)
        elif scope.source_of(function.__self__):
            unbound = getattr(function.__objclass__, function.__name__)
            function, args = unbound, (function.__self__, *args)
        else:
            break
    if function in replacements.of_functions:
        return replacements.call(scope, function, args, kwargs)
    if libraries.is_user_function(function) or issubclass(type(function), Opaque | Wrapper):
        return function(*args, **kwargs)
    if interceptor := scope.intercepted.get(id(function)):
        return interceptor(*args, **kwargs)
    if implementation := scope.front_end.implementation(scope, function, args):
        return implementation(*args, **kwargs)
    if handler := _HANDLERS.get(id(function)):
        return handler(scope, *args, **kwargs)
    return scope.holders.stand_in(_call_library(scope, function, args, kwargs))


def _call_library(scope: Scope, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    module = libraries.module_of(function)
    package = libraries.package_of(module)
    if not libraries.is_safe_to_call(module) or _is_among(function, _UNTRACEABLE):
        name = getattr(function, "__qualname__", type(function).__name__)
        raise UnsupportedError(
            f"{name if package == 'builtins' else f'{package}.{name}'} cannot be traced; "
            "call it outside the compiled function and pass its result in"
        )
    bodies.check_library_call(scope, function, args)
    printing.check_method(function)
    if _formats_attribute(function):
        raise UnsupportedError(
            "str.format cannot be traced where it reads an attribute; use f'{x.y}'"
        )

    if (
        type(function) in attributes.NATIVE_METHODS
        and args
        and issubclass(type(args[0]), Container)
    ):
        function, args = getattr(args[0], function.__name__), args[1:]
        printing.note_reading(*args)
    elif type(function) is operator.attrgetter:
        return _get_attributes(scope, function, *args)
    elif package in ("math", "cmath") or _is_among(function, _NUMERIC):
        args = tuple(map(as_number, args))
        if not kwargs and all(map(scope.is_host_number, args)):
            return scope.compute(function, *args)
    elif printing.makes_text(function):
        args, kwargs = (
            map(printing.showable, args),
            {k: printing.showable(x) for k, x in kwargs.items()},
        )
    elif package in ("heapq", "json"):
        args = map(plain, args)
    elif package in libraries.OUTPUT_MODULES and package != "pytest":
        # Shown once, so not worth a new trace for each value.
        args = (x.source.value if is_number(x) else with_types(x) for x in map(as_number, args))
        if getattr(function, "__name__", "") in _WRITING:
            args = tuple(args)
            if not scope.flow.decisions.may_write(functools.partial(function, *args, **kwargs)):
                return None
    elif _is_among(function, (min, max)) and args and kwargs.keys() <= {"default"}:
        return scope.flow.extreme(function, args, kwargs)
    elif _is_among(function, (any, all)) and len(args) == 1 and not kwargs:
        return scope.flow.quantified(function, args[0])
    elif function is sum and args:
        return scope.flow.total(*args, **kwargs)
    elif type(function) is type and issubclass(function, tuple) and hasattr(function, "_make"):
        return _make_named_tuple(scope, function, args, kwargs)
    elif _is_among(function, _HIGHER_ORDER):
        args = map(_routed, args)
    elif type(function) is BuiltinMethodType:
        printing.note_reading(*args)
    if "key" in kwargs and (_is_among(function, _HIGHER_ORDER) or _is_sort(function)):
        kwargs = kwargs | {"key": _routed(kwargs["key"])}
    return function(*args, **kwargs)


def _is_among(function: object, functions: tuple[object, ...]) -> bool:
    return any(function is other for other in functions)


def _formats_attribute(function: Any) -> bool:
    if type(function) is not BuiltinMethodType or not function.__qualname__.startswith(
        "str.format"
    ):
        return False
    fields = string.Formatter().parse(str(function.__self__))
    return any("." in (name or "") for _, name, _, _ in fields)


def _is_sort(function: object) -> bool:
    return getattr(function, "__name__", "") in ("sort", "merge", "nlargest", "nsmallest")


class Routed:
    """A function that comes back through `call` when C code calls it."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return call(self.function, *args, **kwargs)


class Caller(Fixture):
    """Calls its first argument. Compiled, it serves all functions that pass the same guards."""

    def __init__(self, name: str) -> None:
        self.__qualname__ = name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)


def _routed(value: Any) -> Any:
    kind = type(value)
    is_native_callable = callable(value) and not (
        kind is Opaque or libraries.is_user_class(kind) or libraries.is_user_function(value)
    )
    return Routed(value) if is_native_callable else value


def _make_named_tuple(scope: Scope, kind: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Its defaults are read by code that is not rewritten."""
    made = kind(*args, **kwargs)
    defaults = kind._field_defaults
    if getattr(made, "__dict__", None) or all(map(scope.is_constant, defaults.values())):
        return made
    items = (
        scope.capture(scope.guards.constant(item, f"{kind.__name__}.{name}"))
        if defaults.get(name, MISSING) is item
        else item
        for name, item in zip(kind._fields, made, strict=True)
    )
    return tuple.__new__(kind, items)


def _id(scope: Scope, value: Any, /) -> int:
    if is_number(value) or scope.is_constant(value):
        return id(value)
    # `copy` asks about each array, only to copy it once.
    if is_user_file(sys._getframe(2).f_code.co_filename):
        scope.flow.check_identity(value, (each.owner for each in scope.identities.values()))
    return scope.identities.setdefault(id(value), Identity.of(scope, value))


def _get_attributes(scope: Scope, getter: Any, owner: Any) -> Any:
    load = functools.partial(attributes.load, scope)
    values = [functools.reduce(load, path.split("."), owner) for path in getter.__reduce__()[1]]
    return values[0] if len(values) == 1 else tuple(values)


def _type(scope: Scope, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return type(*args, **kwargs)
    scope.flow.note_type_asked(args[0])
    return attributes.class_of(args[0])


def _isinstance(scope: Scope, value: Any, kinds: Any, /) -> bool:
    scope.flow.note_type_asked(value)
    return isinstance(value, kinds)


def _getattr(scope: Scope, owner: Any, name: str, *default: Any) -> Any:
    printing.note_reading(name)
    try:
        return attributes.load(scope, owner, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _locals(scope: Scope) -> Any:
    variables = user_frame().f_locals
    return {name: x for name, x in variables.items() if x is not UNBOUND and name[0] != "."}


def _vars(scope: Scope, *owner: Any) -> Any:
    return attributes.load(scope, owner[0], "__dict__") if owner else _locals(scope)


def _super(scope: Scope, *args: Any) -> Any:
    if args:
        return super(*args)
    frame = user_frame()
    return super(frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]])


def _callable(scope: Scope, value: Any) -> bool:
    return any("__call__" in vars(base) for base in attributes.class_of(value).__mro__)


def _warn(scope: Scope, message: Any, category: Any = None, stacklevel: int = 1) -> None:
    # This frame and that of `call` lie between the user's and the warning.
    if scope.flow.decisions.may_write(
        functools.partial(warnings.warn, with_types(message), category)
    ):
        warnings.warn(with_types(message), category, stacklevel=stacklevel + 2)


def _handlers() -> dict[int, Callable[..., Any]]:
    handlers: dict[Any, Callable[..., Any]] = {
        type: _type,
        getattr: _getattr,
        hasattr: lambda scope, owner, name: _getattr(scope, owner, name, MISSING) is not MISSING,
        setattr: attributes.store,
        delattr: lambda scope, owner, name: attributes.store(scope, owner, name, MISSING),
        vars: _vars,
        locals: _locals,
        globals: lambda scope: scope.copies.namespace(user_frame().f_globals),
        super: _super,
        callable: _callable,
        id: _id,
        isinstance: _isinstance,
        print: printing.print_values,
        warnings.warn: _warn,
        object.__reduce_ex__: attributes.reduce_plainly,
        # The `repr` of a dataclass uses it to stop at cycles.
        threading.get_ident: lambda scope: threading.get_ident(),
    }
    for base in (object, SimpleNamespace, dict, list, tuple):
        handlers[base.__getattribute__] = attributes.load_plainly
        handlers[base.__setattr__] = attributes.store_plainly
        handlers[base.__delattr__] = attributes.store_plainly
    return {id(function): handler for function, handler in handlers.items()}


_HANDLERS = _handlers()
