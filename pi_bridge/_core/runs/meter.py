"""Counts what runs use, against their limits and the pool's budget."""

from collections.abc import Iterator

import attrs

from pi_bridge._core.runs.clock import Clock
from pi_bridge._core.workers.frames import Json
from pi_bridge._spelling import spelled
from pi_bridge.types import Limits, StopReason, Usage
from pi_bridge.types._limits import DEFAULT_REPEATS

# Prices add up in floating point: ten charges of 0.1 must reach a limit of 1.
_ROUNDING = 1e-12


@attrs.define
class Budget:
    """Dollars for a whole pool, or for a session's life."""

    limit: float | None = None
    spent: float = 0.0
    answers: int = 0
    tokens: int = 0

    @property
    def exhausted(self) -> bool:
        return self.limit is not None and self.spent + _ROUNDING >= self.limit

    @property
    def unenforceable(self) -> bool:
        """Whether there is a limit, and the endpoint's answers say nothing of their tokens."""
        return self.limit is not None and self.answers > 0 and not self.tokens


@attrs.define(eq=False)
class Meter:
    """One run's use. A sub-agent's counts for all its ancestors too."""

    limits: Limits
    budget: Budget
    parent: "Meter | None" = None
    session_budget: Budget | None = None
    usage: Usage = attrs.field(factory=Usage)
    turns: int = 0
    repeats: int = 0
    """How many turns in a row have had the tool calls and results of the last one."""
    _last_calls: list[str] = attrs.field(factory=list, init=False)
    clock: Clock = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.clock = Clock(self.limits.seconds, self.parent.clock if self.parent else None)

    @property
    def needs_price(self) -> str | None:
        """The option that cannot be enforced without one."""
        if any(meter.limits.cost is not None for meter in self._lineage()):
            return spelled("limits.cost", "--max-cost")
        return spelled("budget") if any(each.limit is not None for each in self._budgets()) else None

    @property
    def unenforceable(self) -> str | None:
        """Why the run must not go on: its limit would never be reached."""
        option = None
        if self.turns and not self.usage.total_tokens:
            counts_tokens = any(meter.limits.tokens is not None for meter in self._lineage())
            option = "limits.tokens" if counts_tokens else self.needs_price
        elif any(each.unenforceable for each in self._budgets()):
            option = "budget"
        return option and f"{option} cannot be enforced, because the endpoint reports no token usage."

    def charge(self, used: Json, *, priced: bool, answered: bool) -> Usage:
        """Count one request's usage, as Pi reports it, for this run, its ancestors and their budgets."""
        billed = used["cost"].get("totalFromProvider")
        usage = Usage(
            input_tokens=int(used["input"] or 0),
            output_tokens=int(used["output"] or 0),
            cache_read_tokens=int(used["cacheRead"] or 0),
            cache_write_tokens=int(used["cacheWrite"] or 0),
            cost=float(used["cost"]["total"] or 0) if priced or billed else None,
        )
        if answered and not usage.total_tokens and not billed:
            usage = Usage()  # not free, but unknown
        for budget in self._budgets():
            if answered:
                budget.answers += 1
            budget.tokens += usage.total_tokens
            budget.spent += usage.cost or 0
        for meter in self._lineage():
            meter.usage += usage
        return usage

    def count_repeats(self, calls: list[str]) -> None:
        """Take note of a turn's tool calls, each with its result."""
        if calls:
            self.repeats = self.repeats + 1 if calls == self._last_calls else 1
            self._last_calls = calls

    def reached(self) -> StopReason | None:
        """Why no further model request may start."""
        for meter in self._lineage():
            limits, usage = meter.limits, meter.usage
            if limits.tokens is not None and usage.total_tokens >= limits.tokens:
                return "token_limit"
            if limits.cost is not None and (usage.cost or 0) + _ROUNDING >= limits.cost:
                return "cost_limit"
        if self.limits.turns is not None and self.turns >= self.limits.turns:
            return "turn_limit"
        if self.repeats >= (self.limits.repeats or DEFAULT_REPEATS):
            return "repeat_limit"
        return "budget_exhausted" if any(each.exhausted for each in self._budgets()) else None

    def _budgets(self) -> list[Budget]:
        return [self.budget, *(meter.session_budget for meter in self._lineage() if meter.session_budget)]

    def _lineage(self) -> Iterator["Meter"]:
        meter: Meter | None = self
        while meter:
            yield meter
            meter = meter.parent
