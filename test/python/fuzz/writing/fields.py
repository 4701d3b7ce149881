"""The fields of a template. Each is drawn when it is first needed, to fit those before it."""

from functools import cached_property

from fuzz.writing.recipes import DTYPES

_CONSTANTS = ("2", "2", "3", "1", "0", "-1", "5", "0.5", "2.0", "-0.0", "True", "p", "s")
_RARE_CONSTANTS = {
    "numpy": ("np.inf", "np.nan", "np.float32(2)", "np.int8(-3)", "np.uint8(2)", "1j", "200"),
    "torch": ("torch.inf", "torch.nan", "torch.tensor(2.0)", "torch.tensor(-3)", "100"),
}
_SLICES = (":", ":", ":", ":", "1:", ":-1", "1:-1", "::2", "1::2", "1::3", ":3", "-2:", ":17")
_REVERSALS = ("::-1", "::-1", "::-2", "-2::-1")
_LONGEST_FREE_AXIS = 300


class Fields:
    def __init__(self, scope, random, x):
        self.scope, self.random, self.x = scope, random, x
        self.shape = self._shape_of(x)
        self._is_numpy = scope.vocabulary == "numpy"

    def __getitem__(self, name):
        return getattr(self, name)

    def pick(self, *options):
        return self.random.choice(options)

    @cached_property
    def w(self):
        """Any other array."""
        name = self.scope.operand(self.random)
        if max(self._shape_of(name), default=0) > _LONGEST_FREE_AXIS:
            raise ValueError("it may be too large")
        return name

    @cached_property
    def y(self):
        """Broadcasts to the shape of `x`, and so does `z`."""
        return self._fitting(self.x)

    @cached_property
    def z(self):
        return self._fitting(self.x)

    @cached_property
    def same(self):
        """Has just the shape of `x`."""
        y = self._fitting(self.x, or_else=self.x)
        library = "torch" if self.scope.vocabulary == "torch" else "np"
        is_same = self._shape_of(y) == self.shape
        return y if is_same else f"{library}.broadcast_to({y}, {self.x}.shape)"

    @cached_property
    def right(self):
        """The right operand of a matrix product."""
        for _ in range(8):
            name = self._operand_or_transpose()
            shape = self._shape_of(name)
            depth = max(len(shape) - 2, 0)
            if shape and shape[depth] >= self.shape[-1] and shape[-1] * self.shape[0] < 100_000:
                window = self._window(shape[depth], self.x, -1)
                return self._subscripted(name, [":"] * depth + [window])
        raise ValueError("nothing fits")

    @cached_property
    def mask(self):
        x, same = self.x, self.same
        return self.pick(f"{x} > 0", f"{x} < {same}", f"{same} > 1", f"{same} != 0", f"{x} == 2")

    @cached_property
    def c(self):
        """A number."""
        if self.scope.settings.derivatives:
            return self.pick("2", "0.5", "-1", "3", "s")
        if self.random.random() < 0.12:
            return self.pick(*_RARE_CONSTANTS[self.scope.vocabulary])
        return self.pick(*_CONSTANTS, *self.scope.counters)

    @cached_property
    def dtype(self):
        return self.pick(*DTYPES[self.scope.vocabulary])

    @cached_property
    def size(self):
        return self.pick(1, 2, 2, 3)

    @cached_property
    def shift(self):
        return self.pick(0, 1, 1, -1, 2, -3)

    @cached_property
    def index(self):
        """A Python int that the compiled code takes or counts."""
        return self.pick("p", *self.scope.counters * 3)

    @cached_property
    def axis(self):
        return self.random.randrange(len(self.shape))

    @cached_property
    def trips(self):
        """Of a loop along `axis`. It depends on `p`, so that the loop is not unrolled."""
        return f"(min({self._size(self.x, self.axis)}, 20) - p)"

    @cached_property
    def other(self):
        return self.pick(*(axis for axis in range(len(self.shape)) if axis != self.axis))

    @cached_property
    def axes(self):
        return tuple(self.random.sample(range(len(self.shape)), len(self.shape)))

    @cached_property
    def scalar(self):
        """Makes an array of rank 0 a scalar, since a branch gives one type whichever side runs."""
        return "" if self.shape else "[()]"

    @cached_property
    def lead(self):
        """What comes before `axis` in a subscript."""
        return ":, " * self.axis

    @cached_property
    def over(self):
        """The keywords of a reduction."""
        axis, keep = ("axis", "keepdims") if self._is_numpy else ("dim", "keepdim")
        several = [tuple(sorted(self.axes[:2]))] * (len(self.shape) > 1)
        chosen = self.pick(self.axis, self.axis, -1, *several, *[None] * self._is_numpy)
        return f"{axis}={chosen}" + self.pick("", f", {keep}=True")

    @cached_property
    def reordered(self):
        """Another shape with as many elements."""
        return f"({''.join(f'{self._size(self.x, axis)}, ' for axis in self.axes).rstrip()})"

    @cached_property
    def key(self):
        """A subscript that gives a view."""
        keys = [self._basic(axis) for axis in range(len(self.shape))]
        if self.random.random() < 0.08:
            keys.insert(self.random.randint(0, len(keys)), "None")
        return _joined(keys) or "..."

    @cached_property
    def places(self):
        """Indices along `axis`, which may repeat."""
        return f"(ids % {self._size(self.x, self.axis)})"

    @cached_property
    def fancy(self):
        """A subscript with arrays."""
        size = self._size(self.x, self.axis)
        # An int beside arrays counts as one in NumPy, but not in the PyTorch that stands for it.
        has_ints = not self.scope.settings.derivatives
        others = ":", ":", ":", "1:", "0" if has_ints else ":1", "[0]", "ids % 1 - 1"
        keys = [self.pick(*others) for _ in self.shape]
        keys[self.axis] = self.pick(
            *(f"ids % {size}", f"ids % {size}", f"ids % {size} - {size}", "[0, -1]"),
            *(f"ids[:2, None] % {size}", f"ids[{0 if has_ints else ':1'}] % {size}"),
        )
        return _joined(keys)

    @cached_property
    def value(self):
        """Broadcasts to the shape of `x[key]`, and so does `more`."""
        return self._fitting(f"{self.x}[{self.key}]")

    @cached_property
    def more(self):
        return self._fitting(f"{self.x}[{self.key}]")

    @cached_property
    def scattered(self):
        """Broadcasts to the shape of `x[fancy]`."""
        return self._fitting(f"{self.x}[{self.fancy}]")

    def _basic(self, axis):
        if self.random.random() < (0.5 if self.scope.counters else 0.06):
            i, size = self.index, self._size(self.x, axis)
            return self.pick(i, f"{i} % {size}", f"{i} % {size}", f"{i} - 1", f"-1 - {i} % {size}")
        if self.random.random() < 0.02:
            return self.pick("p:p + 2", "p:", ":p")
        return self.pick(*_SLICES, "0", "-1", *_REVERSALS * self._is_numpy)

    def _fitting(self, target, or_else=None):
        """A window of some array."""
        rank = len(self._shape_of(target))
        for _ in range(4):
            name = self._operand_or_transpose()
            shape = self._shape_of(name)
            dropped = max(len(shape) - rank, 0)
            if 0 in shape[:dropped]:
                continue
            keys = [self.pick("0", "-1", *self._counted(name, axis)) for axis in range(dropped)]
            keys += [self._window(n, target, at - len(shape)) for at, n in enumerate(shape)][
                dropped:
            ]
            if "" not in keys:
                return self._subscripted(name, keys)
        return or_else or self.c

    def _counted(self, name, axis):
        return [f"{i} % {self._size(name, axis)}" for i in self.scope.counters * 2]

    def _window(self, size, target, axis):
        """A slice of an axis of this size that broadcasts to one of the target's, or ""."""
        wanted, length = self._shape_of(target)[axis], self._size(target, axis)
        if size == wanted:
            return self.pick(":", ":", ":", *["::-1"] * self._is_numpy)
        if size < wanted:
            return "" if size == 0 else ":" if size == 1 else ":1"
        if self.scope.is_symbolic:
            return f":{length}"
        step = 2 if 2 * wanted <= size and self.random.random() < 0.3 else 1
        start = self.pick(0, size - step * wanted, self.random.randint(0, size - step * wanted))
        return f"{start or ''}:{start + step * wanted}" + ":2" * (step == 2)

    def _operand_or_transpose(self):
        name = self.scope.operand(self.random)
        return name + ".mT" * (len(self._shape_of(name)) > 1 and self.random.random() < 0.25)

    def _subscripted(self, name, keys):
        return f"{name}[{_joined(keys)}]" if set(keys) - {":"} else name

    def _size(self, array, axis):
        return f"{array}.shape[{axis}]" if self.scope.is_symbolic else self._shape_of(array)[axis]

    def _shape_of(self, expression):
        values = self.scope.values
        return tuple(
            (values[expression] if expression in values else eval(expression, values)).shape
        )


def _joined(keys):
    while len(keys) > 1 and keys[-1] == ":":
        keys = keys[:-1]
    return ", ".join(keys)
