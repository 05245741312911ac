"""The optimisers and initialisers of tables."""

import json
import math
import operator
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from ._errors import UsageError


@dataclass(frozen=True)
class _Rule:
    _kind: ClassVar[str]

    def _fields(self) -> dict[str, Any]:
        return asdict(self)

    def _to_json(self) -> str:
        numbers = {name: float(value) for name, value in self._fields().items()}
        if not all(map(math.isfinite, numbers.values())):
            raise UsageError(f"{self} has a number that is not finite")
        return json.dumps({"kind": self._kind, **numbers})


@dataclass(frozen=True)
class Optimizer(_Rule):
    """The rule by which servers apply pushes. It changes only the rows that a push names."""


@dataclass(frozen=True)
class SGD(Optimizer):
    """`torch.optim.SGD`, without momentum."""

    _kind = "sgd"
    lr: float = 1e-3


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """`torch.optim.Adagrad`."""

    _kind = "adagrad"
    lr: float = 1e-2
    lr_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10


@dataclass(frozen=True)
class Adam(Optimizer):
    """`torch.optim.SparseAdam`, or for a dense parameter `torch.optim.Adam`."""

    _kind = "adam"
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def _fields(self) -> dict[str, Any]:
        beta1, beta2 = self.betas
        return {"lr": self.lr, "beta1": beta1, "beta2": beta2, "eps": self.eps}


@dataclass(frozen=True)
class FTRL(Optimizer):
    """FTRL-Proximal, of McMahan and others (2013). `lr` is their alpha, and `l1` makes weights exactly 0."""

    _kind = "ftrl"
    lr: float = 0.1
    beta: float = 1.0
    l1: float = 0.0
    l2: float = 0.0


@dataclass(frozen=True)
class Sum(Optimizer):
    """Adds what is pushed."""

    _kind = "sum"


@dataclass(frozen=True)
class Assign(Optimizer):
    """Stores what is pushed. Of a repeated id, the last row counts."""

    _kind = "assign"


@dataclass(frozen=True)
class Initializer(_Rule):
    """How a new row is filled.

    Its values depend only on this, the table's name and seed, and the row's id.
    """


@dataclass(frozen=True)
class Constant(Initializer):
    """The same value everywhere."""

    _kind = "constant"
    value: float = 0.0


@dataclass(frozen=True)
class Uniform(Initializer):
    """A uniform distribution."""

    _kind = "uniform"
    low: float = 0.0
    high: float = 1.0


@dataclass(frozen=True)
class Normal(Initializer):
    """A normal distribution."""

    _kind = "normal"
    mean: float = 0.0
    std: float = 1.0


def whole_number(name: str, value: int, low: int, bits: int) -> int:
    """An integer of any type, from `low` to below 2**bits."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, and not {value!r}") from None
    if not low <= number < 2**bits:
        raise UsageError(f"{name} must be at least {low} and below 2**{bits}, and not {number}")
    return number


def spec_of(
    optimizer: Optimizer, initializer: Initializer | None, seed: int, staleness: int | None
) -> dict[str, object]:
    """The fields that tables and dense parameters share, as the extension module takes them."""
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be one such as pslite.SGD(lr=0.1), and not {optimizer!r}")
    if not isinstance(initializer, Initializer | None):
        raise TypeError(f"initializer must be one such as pslite.Normal(std=0.01), and not {initializer!r}")
    return {
        "dim": 0,
        "shape": None,
        "optimizer": optimizer._to_json(),
        "initializer": None if initializer is None else initializer._to_json(),
        "seed": whole_number("seed", seed, 0, 64),
        "staleness": None if staleness is None else whole_number("staleness", staleness, 0, 32),
        "evict_after": None,
    }
