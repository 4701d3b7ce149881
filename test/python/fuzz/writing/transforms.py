"""Calls of transforms, on functions that may call others and use what is round them."""

from fuzz.arrays import is_floating
from fuzz.writing.blocks import definition, fresh_copy

# Those that take a function of one array, and give an array.
_KEEPING = (
    "dh.checkpoint({f})({x})",
    "dh.functionalize({f})({x})",
    'dh.functionalize({f}, remove="mutations_and_views")({x})',
)
_VALUES = ("dh.jvp({f}, ({x},), ({x} * 2,))[0]", "dh.vjp({f}, {x})[0]")
_DERIVATIVES = (
    *["dh.grad(lambda v: ({f}(v) * {weights}).sum())({x})"] * 4,
    *["dh.jvp({f}, ({x},), ({direction},))[1]"] * 3,
    *["dh.vjp({f}, {x})[1]({weights})[0]"] * 2,
    "dh.jacfwd({f})({x})",
    "dh.jacrev({f})({x})",
    "dh.grad(lambda v: (dh.checkpoint({f})(v) * {weights}).sum())({x})",
)
_LARGEST_JACOBIAN = 6
_LARGEST_BATCH = 9


def transform(scope, random, fill):
    if random.random() < (0.25 if scope.settings.derivatives else 0.6):
        _batch(scope, random, fill)
    elif scope.settings.derivatives:
        _differentiate(scope, random, fill)
    else:
        x = scope.operand(random)
        is_real = is_floating(scope.values[x]) and "complex" not in str(scope.values[x].dtype)
        name, text, _ = _function(scope, random, fill, {scope.new_name("x"): scope.values[x]})
        # Autograd refuses `out=`.
        is_real &= scope.settings.library == "numpy" or "out=" not in text
        call = random.choice(_KEEPING + _VALUES * is_real).format(f=name, x=x)
        _define(scope, random, text, call)


def _batch(scope, random, fill):
    x, other = scope.operand(random), scope.operand(random)
    axis = random.randrange(scope.values[x].ndim)
    lead = ":, " * axis
    mapped = scope.new_name("c")
    scope.add(f"{mapped} = {x}[{lead}:{_LARGEST_BATCH}]")
    mapped = fresh_copy(scope, random, mapped)
    parameters = {scope.new_name("x"): scope.values[other]}
    parameters[scope.new_name("x")] = scope.evaluate(f"{mapped}[{lead}0]")
    name, text, result = _function(scope, random, fill, parameters, keeps_outside=True)
    out = random.randint(0, result.ndim)
    _define(scope, random, text, f"dh.vmap({name}, (None, {axis}), {out})({other}, {mapped})")
    # It shows what the members have written.
    scope.define(scope.draft("copy", random, mapped))


def _differentiate(scope, random, fill):
    x = fresh_copy(scope, random)
    parameters = {scope.new_name("x"): scope.evaluate(f"{x} * 1")}
    name, text, _ = _function(scope, random, fill, parameters, keeps_outside=True)
    call = random.choice(_DERIVATIVES)
    if "jac" in call and scope.values[x].numel() > _LARGEST_JACOBIAN:
        call = _DERIVATIVES[0]
    # These are computed outside, so they carry the derivatives of the outer levels.
    weights = scope.new_name("c")
    scope.add(f"{text}\n{weights} = np.cos({name}({x} * 1))" if "weights" in call else text)
    direction = f"np.cos({x})" if random.random() < 0.5 else f"{x} * 0 + 1"
    scope.define(f"{call.format(f=name, x=x, weights=weights, direction=direction)} * 1")
    scope.has_rounded = True


def _function(scope, random, fill, parameters, keeps_outside=False):
    """The name and definition of a function of these, and a result of it."""
    name, inner = scope.new_name("f"), scope.inner(**parameters)
    if keeps_outside:
        inner.protected = scope.protected + [scope.values[each] for each in scope.names]
    fill(inner, random, least=2, most=4)
    result = inner.names[-1]
    if scope.settings.derivatives:
        if inner.depth < 3 and random.random() < 0.4:
            transform(inner, random, fill)
        result = inner.names[-1]
        others = [each for each in [*inner.unread(), list(parameters)[-1]] if each != result]
        result = " + ".join([f"{result} * 1", *(f"{each}.sum()" for each in others)])
    scope.has_rounded = inner.has_rounded
    return name, definition(name, parameters, inner, result), inner.evaluate(result)


def _define(scope, random, text, call):
    """The manual leaves the layout of a result open, and whether a view is copied."""
    name = scope.new_name("c")
    scope.add(f"{text}\n{name} = {call}")
    scope.define(scope.draft("copy", random, name))
