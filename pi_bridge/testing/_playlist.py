"""A list script, and each session's place in it."""

import threading
from collections.abc import Iterable

from pi_bridge.testing._request import Json, Request
from pi_bridge.testing._steps import Fault, Reply, Step, expand


class PlaylistError(Exception):
    """The script has no step for a request, or has steps that were never asked for."""


class Playlist:
    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps = [expand(step) for step in steps]
        # A fork or a resumed session arrives with n replies behind it, and starts at _starts[n].
        self._starts = [0, *(at + 1 for at, step in enumerate(self._steps) if isinstance(step, Reply))]
        self._last_played: dict[str, tuple[int, list[Json]]] = {}
        self._lock = threading.Lock()

    def __call__(self, request: Request) -> Reply | Fault:
        with self._lock:
            place = self._place(request)
            if place >= len(self._steps):
                raise PlaylistError(
                    f"the script ran out: it has {len(self._steps)} step(s), and a session asked for "
                    f"another after {request.messages[-1:]!r:.500}"
                )
            self._last_played[request.session] = place, request.messages
            return self._steps[place]

    def _place(self, request: Request) -> int:
        if request.session not in self._last_played:
            return self._starts[request.turn] if request.turn < len(self._starts) else len(self._steps)
        place, messages = self._last_played[request.session]
        reply_was_lost = isinstance(self._steps[place], Reply) and messages == request.messages
        return place if reply_was_lost else place + 1
