"""The sub-agents that one run's tools have started."""

from collections import OrderedDict
from contextvars import ContextVar
from typing import Protocol

import trio

from pi_bridge._core.runs.meter import Meter
from pi_bridge._core.workers.worker import Worker

MAX_DEPTH = 4
MAX_RUNNING_CHILDREN = 16
MAX_RUNNING_DESCENDANTS = 256


class Member(Protocol):
    closed: trio.Event

    def start(self) -> None: ...
    def shut(self) -> None: ...


class Lane:
    """Starts its members first in, first out, so many at a time."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.running: set[Member] = set()
        self.queued: OrderedDict[Member, None] = OrderedDict()

    def join(self, member: Member) -> None:
        self.queued[member] = None
        self._advance()

    def leave(self, member: Member) -> None:
        self.queued.pop(member, None)
        self.running.discard(member)
        self._advance()

    def _advance(self) -> None:
        while self.queued and len(self.running) < self.width:
            member, _ = self.queued.popitem(last=False)
            self.running.add(member)
            member.start()


class Family:
    """Children have a lane of their own: waiting for a slot that their parent holds would never end."""

    def __init__(
        self, site: object, worker: Worker, meter: Meter, elder: "Family | None", *, extended: bool
    ) -> None:
        self.site, self.worker, self.meter = site, worker, meter
        self.depth: int = elder.depth + 1 if elder else 1
        self.root: Family = elder.root if elder else self
        self.extended: bool = extended or bool(elder and elder.extended)
        """Its worker has loaded extensions, and so serves this family alone."""
        self.outer = calling.get()
        """The run whose tool started this one, on this site or another."""
        self.lane = Lane(MAX_RUNNING_CHILDREN)
        self.descendants = 0
        self.over = False
        self.cut_off = False
        """The parent was stopped or crashed. A tool's abandoned thread must not go on spending."""

    def refusal(self) -> str | None:
        if self.depth > MAX_DEPTH:
            return f"Sub-agents may be nested at most {MAX_DEPTH} deep."
        if self.root.descendants > MAX_RUNNING_DESCENDANTS:
            return f"A task may have at most {MAX_RUNNING_DESCENDANTS} sub-agents running in all."
        return None

    def dismiss(self) -> list[Member]:
        children = [*self.lane.queued, *self.lane.running]
        for child in children:
            child.shut()
        return children


calling: ContextVar[Family | None] = ContextVar("pi_bridge_calling", default=None)
"""Set while a tool or hook runs."""


def elder_at(site: object) -> Family | None:
    """The nearest run of this site that waits for the caller, even by way of another pool or session."""
    family = calling.get()
    while family and (family.cut_off or not family.over):
        if family.site is site:
            return family
        family = family.outer
    return None
