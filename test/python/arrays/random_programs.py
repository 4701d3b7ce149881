"""Random programs of views, overlapping writes, broadcasts, reductions, gathers and products.

All values are small whole numbers, so that no order of summation changes a result.
"""

import random

import numpy as np
from eager import Program

LIMIT = 150
DTYPES = ("float32", "float64", "float32", "float64", "int32", "int64")
SMALL_SIZES = (1, 2, 3, 3, 4, 4, 5, 6, 8)
LARGE_SIZES = (1, 3, 8, 16, 17, 33, 64, 100, 257)


def random_program(seed, sizes, length):
    return _Generator(seed, sizes).program(length)


class _Generator:
    """Writes statements, and runs each eagerly to learn what the next may use."""

    def __init__(self, seed, sizes):
        self.random = random.Random(seed)
        self.sizes = self.random.sample(sizes, 3)
        self.recipes = {}
        for name in ("a", "b", "c")[: self.random.randint(1, 3)]:
            self.recipes[name] = self.argument()
        self.recipes["ids"] = f"rng.integers(-99, 99, {self.size()})"
        self.recipes["n"] = str(self.random.randint(0, 1))
        self.seed = seed
        self.values = {"np": np, **self.make_arguments()}
        self.names = [name for name in self.recipes if name not in ("ids", "n")]

    def make_arguments(self):
        values = {"np": np, "rng": np.random.default_rng(self.seed)}
        for name, recipe in self.recipes.items():
            values[name] = eval(recipe, values)
        return {name: values[name] for name in self.recipes}

    def argument(self):
        if self.recipes and self.random.random() < 0.2:
            return self.pick("a[::-1]", "a[1:]", "a.T", "a[..., ::2]", "a")
        shape = [self.size() for _ in range(self.pick(1, 2, 2, 2, 3))]
        while np.prod(shape) > 300_000:
            shape.pop()
        recipe = f"rng.integers(-4, 5, {shape}).astype('{self.pick(*DTYPES)}')"
        return recipe + self.pick("", "", "", ".T", "[::-1]", "[..., ::2]")

    def program(self, length):
        lines = []
        while len(lines) < length:
            try:
                lines.append(self.write() if self.random.random() < 0.35 else self.define())
            except (ValueError, IndexError, TypeError):
                continue
        results = {self.names[-1], *self.random.sample(self.names, min(3, len(self.names)))}
        header = [f"# {name} = {recipe}" for name, recipe in self.recipes.items()]
        source = "\n".join([f"# seed {self.seed}", *header, *lines, ", ".join(sorted(results))])
        return Program(source, self.make_arguments)

    def define(self):
        maker = self.pick(*[self.view] * 3, *[self.arithmetic] * 3, self.reduction, self.other)
        x = self.name()
        if max(self.evaluate(x).shape, default=0) > 600 and maker == self.other:
            raise ValueError("too large")
        name, expression = f"t{len(self.names)}", maker(x)
        value = self.evaluate(expression)
        if value.size == 0 and self.random.random() < 0.9:
            raise ValueError("too many empty arrays")
        self.values[name] = value
        self.names.append(name)
        return f"{name} = {expression}"

    def write(self):
        x = self.name()
        if not isinstance(self.evaluate(x), np.ndarray):
            raise TypeError("a scalar")
        if max(self.values[x].shape, default=0) > 600:
            raise ValueError("too large")
        key = self.pick(self.basic_key, self.basic_key, self.basic_key, self.array_key)(x)
        target = f"{x}[{key}]"
        value = self.fitting(self.evaluate(target).shape)
        value = self.pick(value, value, f"{value} + {self.fitting(self.evaluate(target).shape)}")
        self.evaluate(f"abs({target} * 1) + abs(({value}) * 1)")
        # NumPy's assignment between overlapping vectors of unequal strides reads what it wrote.
        is_vector = self.evaluate(target).ndim == 1
        source = (
            f"np.copy({value})" if is_vector and self.differ_in_stride(target, value) else value
        )
        other = f"np.broadcast_to({self.fitting(self.values[x].shape)}, {x}.shape)"
        mask = self.pick(f"{other} > 0", f"{x} % 2 == 0", f"np.arange(len({x})) != n")
        line = self.pick(
            f"{target} = {source}",
            f"{target} = {source}",
            f"{target} += {value}",
            f"{target} -= {value}",
            f"{x}[{x} > 1] = {self.random.randint(-3, 3)}",
            f"np.subtract(1, {x}, out={x})",
            f"{x}[{x} > 0] -= {x}[{x} > 0] // 2",
            f"m = {mask}; {x}[m] = {other}[m] % 3 + {x}[m] % 2",
            f"m = {mask}; {x}[m] = {other}[m][::-1] % 3",
            f"np.add.at({x}, np.s_[{key}], 1)",
            f"{x}[1:-1] = ({x}[:-2] + {x}[2:]) % 5",
            f"{x}[..., 1:] = ({x}[..., :-1] - {x}[..., 1:]) % 3",
            f"{x} -= {x}.min({self.axis(x)}, keepdims=True); {x} %= 4",
            f"{x}[...] = ({x} @ ({x}.mT @ {x} % 3)) % 5",
            f"{x} %= 2; np.matmul({x}, {x}.mT @ {x} % 2, out={x}); {x} %= 3",
            f"np.fill_diagonal({x}, n)",
            f"np.maximum.at({x}, np.s_[{key}], {self.random.randint(-3, 3)})",
        )
        if not self.values[x].flags.writeable:
            raise ValueError("read-only")
        # A line that fails halfway must leave no trace.
        exec(line, self.values | {x: self.values[x].copy()})
        exec(line, self.values)
        return line

    def differ_in_stride(self, target, value):
        return self.evaluate(target).strides != np.asarray(eval(value, self.values)).strides[-1:]

    def evaluate(self, expression):
        value = eval(expression, self.values)
        if value.size > 400_000 or value.ndim > 4 or (value.size and abs(value).max() > LIMIT):
            raise ValueError("too large")
        return value

    def view(self, x):
        shape = self.values[x].shape
        axes = self.random.sample(range(len(shape)), len(shape))
        return self.pick(
            f"{x}[{self.basic_key(x)}]",
            f"{x}[{self.basic_key(x)}]",
            f"{x}.transpose({axes})",
            f"{x}.reshape({[shape[axis] for axis in axes]})",
            f"{x}.reshape({self.pick(-1, (self.size(), -1), (-1, *shape[-1:]), (2, -1, 1))})",
            f"{x}.ravel('{self.pick(*'CFK')}')",
            f"np.flip({x}, {self.axis(x)})",
            f"np.diagonal({x}, {self.random.randint(-1, 1)})",
            f"np.broadcast_to({x}, {(self.pick(1, 2, 3), *shape)})",
        )

    def arithmetic(self, x):
        y, z = (self.fitting(self.values[x].shape) for _ in range(2))
        return self.pick(
            f"{x} + {y}",
            f"{y} - {x}",
            # An operator would reuse a large temporary, and so give its layout.
            f"np.add({x} * {y}, {z})",
            f"np.maximum({x}, {y})",
            f"np.where({x} > {y}, {z}, {x})",
            f"{x} % 5",
            f"abs({x}) // 2",
            f"({x} > {y}).astype('{self.pick(*DTYPES)}')",
            f"np.subtract({x}, {x}.sum({self.axis(x)}, keepdims=True) % 3)",
            f"{x}.astype('{self.pick(*DTYPES)}')",
            f"{x}.copy('{self.pick(*'CFK')}')",
            f"{x} - {x}.max({self.axis(x)}, keepdims=True)",
            f"np.zeros_like({x})",
        )

    def reduction(self, x):
        axis = self.pick(None, self.axis(x), self.axis(x), (0, -1))
        name = self.pick("sum", "sum", "max", "min", "argmax")
        return f"{x}.{name}(axis={axis}, keepdims={self.pick(False, True)}){self.pick('', ' % 7')}"

    def other(self, x):
        shape = self.values[x].shape
        y = self.fitting(shape)
        right = self.fitting((*shape[-1:], self.size()))
        return self.pick(
            f"{x}[{self.array_key(x)}]",
            f"{x}[{self.array_key(x)}]",
            f"({x} @ {right}) % 7",
            f"({x} @ {x}.mT) % 5",
            f"{x} @ {self.name()}",
            f"({x}.mT @ {x}) % 3",
            f"np.maximum({x} @ {x}.mT, 0).sum({self.axis(x)}) % 5",
            f"np.outer({x}.ravel()[:40], np.ravel({y})[:70]) % 3",
            f"np.tile({x}, 2)",
            f"({x}[{x} > {y}] * 2).sum() % 7",
            f"np.cumsum({x}[{x} < {y}] % 2).max(initial=0) % 7",
            f"np.concatenate([{x}, {y}], {self.axis(x)})",
            f"np.stack([{x}, {y}], {self.axis(x)})",
            f"np.roll({x}, {self.random.randint(-2, 2)}, {self.axis(x)})",
            f"np.repeat({x}, 2, {self.axis(x)})",
            f"np.tril({x})",
        )

    def fitting(self, shape):
        """An expression that broadcasts to a shape: mostly a window of an earlier array."""
        for _ in range(6):
            y = self.name() + self.pick("", "", ".T")
            sizes = eval(y, self.values).shape
            wanted = (1,) * (len(sizes) - len(shape)) + shape[max(len(shape) - len(sizes), 0) :]
            if sizes and all(sizes):
                keys = [self.window(*pair) for pair in zip(sizes, wanted, strict=True)]
                keys[: max(len(sizes) - len(shape), 0)] = ["0"] * max(len(sizes) - len(shape), 0)
                return y if set(keys) == {":"} else f"{y}[{', '.join(keys)}]"
        return self.pick("2", "-1", "n")

    def window(self, size, wanted):
        length = wanted if wanted <= size else 1
        if length == size:
            return self.pick(":", ":", "::-1")
        step = 2 if 2 * length <= size and self.random.random() < 0.3 else 1
        start = self.random.randint(0, size - step * length)
        return f"{start}:{start + step * length}:{step}"

    def basic_key(self, x):
        forms = (":", ":", "1:", ":-1", "1:-1", "::2", "::-1", "1::3", "0", "-1", "n", "n:n + 2")
        keys = [self.pick(*forms) for _ in self.values[x].shape]
        if self.random.random() < 0.1:
            keys.insert(self.random.randint(0, len(keys)), "None")
        return ", ".join(keys) or "..."

    def array_key(self, x):
        shape = self.values[x].shape
        keys = [self.pick(":", ":", "1:", "::-1", "0", f"ids % {n or 1} - {n}") for n in shape]
        axis = self.axis(x)
        keys[axis] = f"{self.pick('ids', 'ids[::-1]', 'ids[:2, None]')} % {shape[axis] or 1}"
        return ", ".join(keys)

    def name(self):
        return self.pick(*self.names, *self.names[-2:])

    def axis(self, x):
        return self.random.randrange(max(self.values[x].ndim, 1))

    def size(self):
        return self.pick(*self.sizes)

    def pick(self, *options):
        return self.random.choice(options)
