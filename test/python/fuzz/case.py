"""A program with its arguments and settings, and the script that holds them."""

import textwrap
from dataclasses import asdict, dataclass, field


@dataclass(frozen=True)
class Settings:
    """The defaults are the plainest."""

    library: str = "numpy"
    # Whether PyTorch's autograd is the oracle, in place of the referee.
    derivatives: bool = False
    # "cpu", a level of x86-64, or a GPU's chip.
    target: str = "cpu"
    dynamic: bool | None = None
    # Through torch.compile, in place of dh.jit.
    dynamo: bool = False
    # Whether `backward` is called on the results.
    backward: bool = False
    # Without an arena, each temporary has guard pages of its own.
    arena: bool = True
    # Whether arrays end at an inaccessible page, or else begin at one.
    guards_ends: bool = True
    threads: int = 1

    @property
    def is_cuda(self):
        return self.target.startswith("sm_")

    @property
    def front_end(self):
        return (
            "torch.compile" if self.dynamo else self.library
        ) + " derivatives" * self.derivatives

    def changes(self):
        return {key: value for key, value in asdict(self).items() if value != vars(Settings)[key]}


@dataclass(frozen=True)
class Case:
    settings: Settings
    # The seed of the data, and the sizes n, m and k, of each call.
    calls: tuple[tuple[int, int, int, int], ...]
    # The expression that makes each argument.
    recipes: dict[str, str] = field(default_factory=dict)
    body: str = ""
    results: tuple[str, ...] = ()

    def definitions(self):
        recipes = "".join(f"{name} = {recipe}\n" for name, recipe in self.recipes.items())
        return (
            "def arguments(seed, n, m, k):\n"
            + indented(f"rng = np.random.default_rng(seed)\n{recipes}return {_tuple(self.recipes)}")
            + f"\n\n\ndef program({', '.join(self.recipes)}):\n"
            + indented(f"{self.body}\nreturn {_tuple(self.results)}".strip())
        )

    def script(self):
        """Needs nothing of the fuzzer's, and so has no guard pages unless it is replayed."""
        definitions = self.definitions()
        imports = [line for name, line in _IMPORTS.items() if name in definitions]
        options = f"dynamic={self.settings.dynamic}" + ', target="cuda"' * self.settings.is_cuda
        compiled = f"dh.jit(program, {options})"
        if self.settings.dynamo:
            compiled = f'torch.compile(program, backend="downhaul", {options})'
        return _SCRIPT.format(
            imports="\n".join(imports),
            settings=self.settings.changes(),
            calls=list(self.calls),
            definitions=definitions,
            compiled=compiled,
        )


_IMPORTS = {
    "ml_dtypes.": "import ml_dtypes",
    "np.": "import numpy as np",
    "torch.": "import torch",
    "F.": "import torch.nn.functional as F",
}
_SCRIPT = """\
{imports}

import downhaul as dh

SETTINGS = {settings}
CALLS = {calls}


{definitions}


if __name__ == "__main__":
    compiled = {compiled}
    for call in CALLS:
        for function in (program, compiled):
            given = arguments(*call)
            print(function, function(*given), "and the arguments are then", given, sep="\\n")
"""


def indented(text):
    return textwrap.indent(text, "    ")


def _tuple(names):
    return ", ".join(names) + "," * (len(names) == 1) or "()"
