"""ScriptedModel: a script behind a loopback server."""

import re
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Self

import attrs

from pi_bridge.testing._playlist import Playlist, PlaylistError
from pi_bridge.testing._replay import Replay
from pi_bridge.testing._request import Request
from pi_bridge.testing._server import Server
from pi_bridge.testing._steps import Fault, Reply, Step, expand
from pi_bridge.types._checks import one_of
from pi_bridge.types._model import ApiFormat, Model, Provider


class ScriptedModel:
    """A model server on loopback that plays a script, for the length of a `with` block.

    If the script runs out or raises, the request gets a 400 and the block ends with an
    `AssertionError`. Calls of a function run concurrently in threads, so it may block.

    Args:
        script: Steps that each session plays from the top, or a function from a `Request` to a step.
        api_format: The format of `model`. The server itself answers in whichever it is asked.
    """

    def __init__(
        self, script: Sequence[Step] | Callable[[Request], Step], *, api_format: ApiFormat = "completion"
    ) -> None:
        if not callable(script) and not isinstance(script, list | tuple):
            raise TypeError(f"script must be a list of steps or a function of the request, not {script!r}")
        one_of("api_format", api_format, ("completion", "response", "anthropic"))
        self.model = Model("scripted", api_format)
        self.requests: list[Request] = []
        self._script = script if callable(script) else Playlist(script)
        self._server: Server | None = None
        self._failure: BaseException | None = None

    @classmethod
    def replay(cls, result: object, *, ignore: str | re.Pattern[str] | None = None) -> Self:
        """Make a model that gives a recorded run's answers again, in whatever folder the new run has.

        Its block ends with an `AssertionError` if a prompt or a tool's result differs from the record, or if
        the new run is longer or shorter.

        Args:
            result: A `RunResult`, a snapshot, a journal's `TaskLog`, or a batch's `Record`.
            ignore: A regular expression for text that may differ, such as times.

        Returns:
            The model, for a `with` block.

        Raises:
            ValueError: The record is damaged, or holds no answer.
        """
        script = Replay(result, ignore)
        server = cls(script)
        if any(recording.images for recording in script.recordings):
            server.model = attrs.evolve(server.model, supports_images=True)
        return server

    @property
    def provider(self) -> Provider:
        """The server's address, with no key."""
        if self._server is None:
            raise RuntimeError("ScriptedModel has no address until its `with` block starts")
        return Provider(f"http://127.0.0.1:{self._server.port}/v1", "")

    def __enter__(self) -> Self:
        if self._server is not None:
            raise RuntimeError("a ScriptedModel serves one `with` block: make a new one")
        self._server = Server(self._answer, self._fail)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._server is None or self._server.closed.is_set():
            return
        if isinstance(self._script, Replay) and error is None:
            self._fail(self._script.unplayed())
        failure = self._failure  # what a script raises once its server has closed is no failure
        self._server.close()
        if failure is None:
            return
        cause = failure if isinstance(failure, PlaylistError) else f"the script raised {failure!r}"
        if error is None:
            raise AssertionError(f"ScriptedModel: {cause}") from failure
        error.add_note(f"ScriptedModel: {cause}")

    def _answer(self, request: Request) -> Reply | Fault:
        self.requests.append(request)
        try:
            return expand(self._script(request))
        except BaseException as error:  # pytest.fail() raises no Exception
            self._fail(error)
            # Fixed words: clients decide from an error's text whether to try again.
            cause = "ran out" if isinstance(error, PlaylistError) else "raised an exception"
            return Fault(400, f"ScriptedModel: the script {cause}.")

    def _fail(self, error: BaseException | None) -> None:
        if self._failure is None:
            self._failure = error
