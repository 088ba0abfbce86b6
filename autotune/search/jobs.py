"""What is to be tuned, and within which budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

from optuna.samplers import BaseSampler

from autotune.ir.errors import UsageError
from autotune.kernels.api import Function, require_count
from autotune.kernels.kernel import Kernel
from autotune.kernels.source import objective_name
from autotune.results.records import require_experiment
from autotune.search.budget import Budget
from autotune.search.samplers import make_sampler
from autotune.search.strategies import Draw, Strategy
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.knobs import Option
from autotune.targets.gpu.arrays import Library
from autotune.targets.gpu.libraries import library_of
from autotune.targets.machine import target_name
from autotune.transformations import Schedule

DEFAULT_TRIALS, DEFAULT_PATIENCE = 60, 150


def require_seconds(name: str, value: object) -> None:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise UsageError(f"`{name}` must be a positive number of seconds, not {value!r}")


def _first_library(values: Sequence[Any]) -> Library | None:
    found = (_first_library(v) if type(v) is tuple else library_of(v) for v in values)
    return next(filter(None, found), None)


@dataclass(frozen=True)
class Job:
    """One kernel at one size. `args` may be a function that makes them when their turn comes.

    In a batch the kernel may be a PyTorch module, whose regions then share the job's budget.

    `device` is part of a model's name, or "each". With `emulate`, GPU code runs on the CPU.
    The `objective` is "device" to time it with its arrays resident, or "host" with their transfers.
    Each `experiment` has its own trials and budget. It may use so many `devices` of one model, or
    "all"; by default a batch lends it idle ones while it is gaining. With `energy`, it also seeks the
    front of time against energy. With `portability` it searches nothing, and times the knobs that
    are best on other devices.
    """

    kernel: Function
    args: Sequence[Any] | Callable[[], Sequence[Any]]
    _: KW_ONLY
    name: str = ""
    target: str | None = None
    device: str | None = None
    emulate: bool = False
    trials: int | None = None
    timeout: float | None = None
    patience: int | None = None
    sampler: str | BaseSampler = "guided"
    seed: int | None = None
    blas: bool = True
    baseline: Schedule = field(default_factory=Schedule)
    only: Mapping[str, Collection[Option]] = field(default_factory=dict)
    rules: Sequence[Callable[[Draft], object]] = ()
    objective: str | None = None
    strategy: Callable[[Draw], Strategy] | None = None
    experiment: str = ""
    devices: int | str | None = None
    energy: bool = False
    portability: bool = False

    def __post_init__(self) -> None:
        for name, least in (("trials", 0), ("seed", 0), ("patience", 1)):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), least)
        if self.devices not in (None, "all") and (
            type(self.devices) is not int or self.devices < 1
        ):
            raise UsageError(
                f'`devices` must be a whole number of at least 1, or "all", not {self.devices!r:.40}'
            )
        if self.timeout is not None:
            require_seconds("timeout", self.timeout)
        for name, kind, what in (
            ("emulate", bool, "true or false"),
            *((name, bool, "true or false") for name in ("blas", "energy", "portability")),
            ("device", str | None, "text"),
            ("baseline", Schedule, "a Schedule"),
        ):
            if not isinstance(getattr(self, name), kind):
                raise UsageError(f"`{name}` must be {what}, not {getattr(self, name)!r:.40}")
        if not isinstance(self.only, Mapping) or not all(
            isinstance(v, list | tuple | set | range) for v in self.only.values()
        ):
            raise UsageError("`only` must give a list of options for each pattern of knob names")
        require_experiment(self.experiment, "`experiment`")
        make_sampler(self.sampler, self.seed)
        if self.strategy is not None and not callable(self.strategy):
            raise UsageError(
                "`strategy` must be a class or function that takes `draw` and makes one"
            )
        if self.strategy and self.sampler != "guided":
            raise UsageError("give a `sampler` or a `strategy`, not both")
        objective_name(self.objective)
        if self.target_name == "cpu" and self.emulate:
            raise UsageError("`emulate` is for the targets cuda and hip")

    @cached_property
    def _library(self) -> Library | None:
        return _first_library(self.args) if isinstance(self.args, tuple | list) else None

    @property
    def target_name(self) -> str:
        if isinstance(self.kernel, Kernel):
            name = self.kernel.target_for(self.target)
        else:
            name = target_name("auto" if self.target is None else self.target)
        return self._library.dialect if self._library and name == "auto" else name

    @property
    def is_emulated(self) -> bool:
        """Emulated device arrays ask for that too."""
        on_gpu = self.target_name != "cpu"
        return self.emulate or bool(on_gpu and self._library and self._library.emulated)

    @property
    def label(self) -> str:
        return self.name or str(getattr(self.kernel, "__name__", type(self.kernel).__name__))

    @property
    def trial_budget(self) -> int | None:
        return DEFAULT_TRIALS if self.trials is None and self.timeout is None else self.trials

    @property
    def most_devices(self) -> float:
        return self.devices if isinstance(self.devices, int) else math.inf

    @property
    def has_own_strategy(self) -> bool:
        return bool(self.strategy) or not isinstance(self.sampler, str)

    @property
    def strategy_name(self) -> str:
        own = self.strategy or self.sampler
        return own if isinstance(own, str) else getattr(own, "__name__", type(own).__name__)

    def budget(self, deadline: float, grace: float = math.inf) -> Budget:
        """A number of trials that was asked for is run in full, unless `patience` says otherwise."""
        patience = self.patience or (DEFAULT_PATIENCE if self.trials is None else math.inf)
        if self.portability:
            return Budget(math.inf, math.inf, math.inf)
        trials = math.inf if self.trial_budget is None else self.trial_budget
        return Budget(trials, deadline, patience, grace)
