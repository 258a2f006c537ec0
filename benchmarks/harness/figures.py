"""Rounds of measurements, their spread, and ratios against targets."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

BRIDGE, PEER, FLOOR = "pi-bridge", "peer", "floor"
Samples = dict[str, list[float]]


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def take_turns(contenders: Mapping[str, Callable[[], float]], rounds: int, warm_up: int = 1) -> Samples:
    """Each round measures every contender, and another goes first, so that drift hits all alike."""
    names = list(contenders)
    samples: Samples = {name: [] for name in names}
    for number in range(warm_up + rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(contenders[name]())
    return {name: values[warm_up:] for name, values in samples.items()}


def short(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def spread(values: Sequence[float]) -> str:
    return f"{short(statistics.median(values))} ({short(min(values))} to {short(max(values))})"


@dataclass(frozen=True)
class Target:
    """Judged by the median of the ratios, one from each round."""

    name: str
    ratios: Sequence[float]
    side: Literal["at least", "at most"]
    bound: float

    @property
    def met(self) -> bool:
        median = statistics.median(self.ratios)
        return median >= self.bound if self.side == "at least" else median <= self.bound

    def __str__(self) -> str:
        verdict = "met   " if self.met else "MISSED"
        return f"{verdict} {self.name}: {spread(self.ratios)}, target {self.side} {self.bound:g}"


@dataclass
class Figure:
    title: str
    unit: str
    samples: Samples
    targets: list[Target] = field(default_factory=list)

    def aim(self, over: str, under: str, side: Literal["at least", "at most"], bound: float) -> None:
        ratios = [a / b for a, b in zip(self.samples[over], self.samples[under], strict=True)]
        self.targets.append(Target(f"{over} / {under}", ratios, side, bound))

    def __str__(self) -> str:
        rounds = len(next(iter(self.samples.values())))
        rows = [f"  {name:44}{spread(values)}" for name, values in self.samples.items()]
        heading = f"{self.title}, in {self.unit}: the median of {rounds} rounds, and their range"
        return "\n".join([heading, *rows, *(f"  {target}" for target in self.targets)])
