"""Branches and loops, as Python's statements and as Downhaul's functions.

What a block carries starts as a copy, and is copied again afterwards. The manual says that its
layout, and whether it is some older array, may differ from eager's.
"""

import re

from fuzz.case import indented

_AUGMENTED = re.compile(r"^( +(?!i\d)\w+)( [-+*/%^|]+= )", re.MULTILINE)


def branch(scope, random, fill):
    if scope.has_rounded:
        raise ValueError("a condition could go either way")
    condition, _ = scope.expression("condition", random)
    if _takes_functions(scope, random):
        start = fresh_copy(scope, random)
        sides = [_function(scope, random, fill, start) for _ in range(2)]
        scope.add("\n".join(text for _, text in sides))
        return _finish(
            scope, random, f"dh.cond({condition}, {sides[0][0]}, {sides[1][0]}, {start})"
        )
    carried = _carried(scope, random)
    heads = [f"if {condition}:"]
    if random.random() < 0.2:
        heads.append(f"elif {scope.expression('condition', random)[0]}:")
    heads += ["else:"] * random.randint(0, 1)
    scope.add("\n".join(f"{head}\n{_suite(scope, random, fill, carried)}" for head in heads))
    return _release(scope, random, carried)


def loop(scope, random, fill):
    # A later trip would see what an earlier one has rounded.
    scope.has_rounded = scope.settings.derivatives
    i, count = scope.new_name("i"), _count(scope, random)
    if _takes_functions(scope, random):
        return _loop_function(scope, random, fill, i, count)
    carried = _carried(scope, random)
    suite = _suite(scope, random, fill, carried, i)
    if not scope.has_rounded and random.random() < 0.25:
        condition, _ = scope.expression("condition", random, *carried[:1])
        jump = indented(f"if {condition}:\n    {random.choice(('break', 'continue'))}")
        suite = random.choice((f"{jump}\n{suite}", f"{suite}\n{jump}"))
    if random.random() < 0.2:
        scope.add(f"{i} = 0\nwhile {i} < {count}:\n    {i} += 1\n{suite}")
    else:
        steps = random.choice([count] * 3 + [f"1, {count}", f"{count}, 0, -2"])
        scope.add(f"for {i} in range({steps}):\n{suite}")
    return _release(scope, random, carried)


def _loop_function(scope, random, fill, i, count):
    start, form = fresh_copy(scope, random), random.choice(("fori", "while", "scan"))
    if form == "scan":
        xs, row = scope.operand(random), scope.new_name("x")
        name, text = _function(scope, random, fill, start, row=(row, scope.evaluate(f"{xs}[0]")))
        both = scope.new_name("pair")
        reverse = random.choice(("", ", reverse=True"))
        scope.add(f"{text}\n{both} = dh.scan({name}, {start}, {xs}[:9]{reverse})")
        _finish(scope, random, f"{both}[0]")
        return _finish(scope, random, f"{both}[1]")
    name, text = _function(scope, random, fill, start, counter=i)
    scope.add(text)
    if form == "fori":
        return _finish(scope, random, f"dh.fori_loop(0, {count}, {name}, {start})")
    test, trip = f"lambda v: v[0] < {count}", f"lambda v: (v[0] + 1, {name}(*v))"
    return _finish(scope, random, f"dh.while_loop({test}, {trip}, (0, {start}))[1]")


def _takes_functions(scope, random):
    """They are refused in PyTorch code."""
    return scope.settings.library == "numpy" and random.random() < 0.35


def _count(scope, random):
    """Past 16, a loop is no longer unrolled."""
    counts = ["2", "3", "17", "p", "p + 2", f"min(len({scope.operand(random)}), 9)"]
    return random.choice([*counts, "int(ids[0] % 5)", *scope.counters])


def fresh_copy(scope, random, x=None):
    """Nothing else will use it."""
    name = scope.new_name("c")
    scope.add(f"{name} = {scope.draft('copy', random, x)}")
    return name


def _carried(scope, random):
    count = random.choice((1, 2) if scope.settings.derivatives else (0, 1, 1, 2))
    x = scope.operand(random)
    return [fresh_copy(scope, random, x) for _ in range(count)]


def _suite(scope, random, fill, carried, counter=None):
    inner = _inner(scope, counter, {name: scope.values[name] for name in carried})
    fill(inner, random, least=0 if carried else 2)
    updates = [
        f"{name} = {_next(inner, random, name)}" for name in carried if random.random() < 0.8
    ]
    if len(carried) == 2 and random.random() < 0.5:
        updates.append("{0}, {1} = {1}, {0}".format(*carried))
    scope.has_rounded = scope.settings.derivatives
    return inner.body(*updates)


def _function(scope, random, fill, start, counter=None, row=None):
    """The name and definition of a function from one value of a carry to the next."""
    name, carry = scope.new_name("f"), scope.new_name("x")
    parameters = {carry: scope.values[start], **dict([row] if row else [])}
    inner = _inner(scope, counter, parameters)
    fill(inner, random, least=0)
    result = _next(inner, random, carry)
    if row:
        result += f", {inner.draft('copy', random)}"
    scope.has_rounded = scope.settings.derivatives
    return name, definition(name, [counter] * bool(counter) + list(parameters), inner, result)


def _inner(scope, counter, values):
    inner = scope.inner(**values, **{counter: 1} if counter else {})
    inner.counters = scope.counters + [counter] * bool(counter)
    return inner


def _next(scope, random, carry):
    return scope.expression("carry", random, carry)[0]


def definition(name, parameters, inner, result):
    """`x += y` would make an outer name local, so it becomes `x[...] += y`."""
    body = inner.body(f"return {result}")
    return f"def {name}({', '.join(parameters)}):\n{_AUGMENTED.sub(r'\1[...]\2', body)}"


def _finish(scope, random, expression):
    name = scope.new_name("c")
    scope.add(f"{name} = {expression}")
    _release(scope, random, [name])


def _release(scope, random, carried):
    for name in carried:
        scope.define(scope.draft("copy", random, name))
