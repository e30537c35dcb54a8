"""A metric's name, range and direction, and the built-in metrics of cost."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    low: float = 0.0
    high: float = 1.0
    quality: bool = True
    """A failed call scores 0 on it. False for a cost, such as latency or tokens, where a rise is the drop."""

    @classmethod
    def cost(cls, name: str) -> "Metric":
        return cls(name, high=math.inf, quality=False)

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)


LATENCY = Metric.cost("latency_ms")
FIRST_TOKEN = Metric.cost("first_token_ms")
TOKENS = Metric.cost("tokens")
COST = Metric.cost("cost_usd")
TIMES = (LATENCY.name, FIRST_TOKEN.name)
"""The metrics that drift with load, and so are only comparable when both sides are measured together."""
MEASURED = (LATENCY, FIRST_TOKEN, TOKENS, COST)
"""The metrics that come from the call itself rather than from a scorer."""
