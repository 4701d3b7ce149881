"""The ufuncs of `scipy.special` that models use. SciPy is looked at only once a user calls them."""

from functools import partial

from downhaul.errors import UnsupportedError
from downhaul.numpy.registry import FOREIGN_UFUNCS
from downhaul.numpy.ufuncs import Kernel, traced_form
from downhaul.tracing import special_functions
from downhaul.tracing.sizes import is_complex
from downhaul.tracing.tensor import Tensor, apply

_KERNELS: dict[str, Kernel] = {
    "erf": partial(apply, "erf"),
    "erfc": special_functions.erfc,
    "expit": special_functions.logistic,
    "gammaln": special_functions.log_gamma,
}


def _of_reals(name: str, x: Tensor) -> Tensor | tuple[Tensor, ...]:
    if is_complex(x.dtype):
        raise UnsupportedError(f"scipy.special.{name} of {x.dtype} is not supported")
    return _KERNELS[name](x)


for _name in _KERNELS:
    FOREIGN_UFUNCS["scipy.special", _name] = partial(traced_form, kernel=partial(_of_reals, _name))
