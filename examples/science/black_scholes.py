"""Black-Scholes prices of European call and put options."""

from typing import Any

import numpy as np
from compare import compare
from scipy.special import erf

import downhaul as dh


def normal_cdf(x: Any) -> Any:
    return 0.5 * (1 + erf(x / np.sqrt(2)))


@dh.jit
def prices(spot: Any, strike: Any, years: Any, rate: float, volatility: float) -> Any:
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    discounted = strike * np.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return np.stack([call, call - spot + discounted])


def arguments(count: int = 1_000_000) -> list[Any]:
    generator = np.random.default_rng(0)
    spot, strike = generator.uniform(10, 50, (2, count))
    return [spot.copy(), strike.copy(), generator.uniform(0.25, 2, count), 0.02, 0.3]


if __name__ == "__main__":
    compare(prices, arguments)
