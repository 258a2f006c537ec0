"""`Runner`: graded samples on warm workers, with no run folder."""

import contextvars
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any, Self, Unpack

import trio
from attrs import evolve

from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._runner.tasks import AnyTask, sample_of
from pi_bridge.batch._runner.trials import Trials, open_trials
from pi_bridge.batch._store.records import Record, timestamp
from pi_bridge.batch._store.state import TrialResult
from pi_bridge.batch._store.transcript import with_conversation
from pi_bridge.batch._trial.sample import Sample
from pi_bridge.batch.options import RunnerOptions
from pi_bridge.errors import SessionClosedError
from pi_bridge.journal import parse_logs
from pi_bridge.types import Model, Provider
from pi_bridge.types._option import declared, refuse_unknown, with_options

_SIGNAL_POLL_SECONDS = 0.1  # a signal that lands on another thread does not wake a waiting one


class SampleCall:
    """One sample on its way through a runner."""

    def __init__(self, prepare: Callable[[], Sample]) -> None:
        self.prepare = prepare
        self.record: Future[Record] = Future()
        """It stays pending until it is settled, because a running future could not be cancelled."""
        self.over: Future[None] = Future()
        """Done once nothing of the sample is left, also after it was cancelled."""
        self.over.set_running_or_notify_cancel()
        self.scope = trio.CancelScope()


class RunnerThread:
    """The trio loop behind a runner of either kind. Any thread may call its methods."""

    def __init__(self, provider: Provider | str, model: Model | str, options: Mapping[str, Any]) -> None:
        refuse_unknown(options, declared(RunnerOptions))
        config = BatchConfig.of(provider, model, options).with_secrets()
        self.config = evolve(config, has_containers=True)  # one may come at any time
        self.opened: Future[None] = Future()
        self.closed: Future[None] = Future()
        for future in (self.opened, self.closed):
            future.set_running_or_notify_cancel()
        self._scope = trio.CancelScope()
        self._tokens: Future[trio.lowlevel.TrioToken] = Future()
        self._closing = False
        self._lock = threading.Lock()
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=[self._live], name="runner", daemon=True).start()

    def submit(
        self, task: AnyTask, sample: int, provider: Provider | str | None, model: Model | str | None
    ) -> SampleCall:
        call = SampleCall(sample_of(task, self.config, sample, provider, model))

        def pass_on_cancel(future: Future[Record]) -> None:
            if future.cancelled():
                future.set_running_or_notify_cancel()  # or wait() and as_completed() would miss it
                self._soon(scope.cancel)

        scope = call.scope
        call.record.add_done_callback(pass_on_cancel)
        with self._lock:
            if self._closing:
                raise SessionClosedError("The runner is closed.")
            self._soon(lambda: self._nursery.start_soon(self._serve, call))
        return call

    def close(self) -> None:
        """Abort every sample, and end. It does not wait for `closed`."""
        with self._lock:
            self._closing = True
            self._soon(self._scope.cancel)

    def _soon(self, fn: Callable[[], object]) -> None:
        with suppress(trio.RunFinishedError):
            self._tokens.result().run_sync_soon(fn)

    # The rest runs on the runner's own thread.

    def _live(self) -> None:
        try:
            trio.run(self._main)
        except BaseException as error:
            if not self.opened.done():
                self.opened.set_exception(error)
        finally:
            self._closing = True
            if not self.opened.done():
                self.opened.set_exception(SessionClosedError("The runner is closed."))
            self.closed.set_result(None)

    async def _main(self) -> None:
        self._tokens.set_result(trio.lowlevel.current_trio_token())
        with self._scope:
            async with open_trials(self.config) as trials, trio.open_nursery() as self._nursery:
                self._trials: Trials = trials
                self.opened.set_result(None)
                await trio.sleep_forever()

    async def _serve(self, call: SampleCall) -> None:
        outcome: Record | Exception = SessionClosedError("The runner was closed.")
        try:
            with call.scope:
                async with self._trials.slots:
                    job = await trio.to_thread.run_sync(call.prepare)
                    outcome = await trio.to_thread.run_sync(_whole_record, await self._trials.outcome(job))
        except Exception as error:
            outcome = error
        finally:
            # A future's callbacks are the user's, and may block.
            trio.lowlevel.start_thread_soon(lambda: _settle(call, outcome), lambda _: None)


def _settle(call: SampleCall, outcome: Record | Exception) -> None:
    call.over.set_result(None)
    with suppress(InvalidStateError):  # its caller has cancelled it
        if isinstance(outcome, Exception):
            call.record.set_exception(outcome)
        else:
            call.record.set_result(outcome)


def _whole_record(outcome: TrialResult) -> Record:
    artefacts = with_conversation(outcome.artefacts, parse_logs(outcome.transcript))
    return evolve(outcome.record, finished_at=timestamp(), source=artefacts)


@with_options(RunnerOptions)
class Runner:
    """Sets up tasks, runs an agent on each and grades it, with no run folder. It is thread-safe.

    At most `concurrency` samples run at once; the rest wait, first in, first out. The end of a `with` block
    waits for submitted samples, unless an exception ends it.

    Example:
        with batch.Runner(provider, model, concurrency=8) as runner:
            for record in runner.map(batch.load_tasks("tasks.jsonl")):
                print(record.id, record.score)

    Args:
        provider: Where the model is served, or the name of a provider.
        model: The model that the agents use, unless a call names another.

    Raises:
        TypeError: An option is unknown or has the wrong type.
        ValueError: An option cannot be used.
        SetupError: Node or Pi cannot be set up.
    """

    def __init__(
        self, provider: Provider | str, model: Model | str, **options: Unpack[RunnerOptions]
    ) -> None:
        self._thread = RunnerThread(provider, model, options)
        self._pending: set[Future[Record]] = set()
        weakref.finalize(self, self._thread.close)
        try:
            _wait([self._thread.opened])
            self._thread.opened.result()
        except BaseException:
            self.close()
            raise

    def run(
        self,
        task: AnyTask,
        *,
        sample: int = 0,
        provider: Provider | str | None = None,
        model: Model | str | None = None,
    ) -> Record:
        """Run one sample of a task, and wait until it is graded.

        Args:
            task: One of `load_tasks`, or a row, or only a prompt.
            sample: The number that its record gets.
            provider: The endpoint and key for this sample's agent, in place of the runner's.
            model: Its model and sampling, in place of the runner's.

        Returns:
            Its record. After an infrastructure error, `score` is `None` and `stop_reason` names the error.

        Raises:
            ValueError: The task cannot be used with the runner's options.
            SetupError: Its worker or sandbox cannot be set up.
            SessionClosedError: The runner is closed.
        """
        call = self._thread.submit(task, sample, provider, model)
        try:
            _wait([call.record])
        except BaseException:
            call.record.cancel()
            _wait([call.over])
            raise
        return call.record.result()

    def submit(
        self,
        task: AnyTask,
        *,
        sample: int = 0,
        provider: Provider | str | None = None,
        model: Model | str | None = None,
    ) -> Future[Record]:
        """Queue one sample of a task, and return at once.

        Args:
            task: One of `load_tasks`, or a row, or only a prompt.
            sample: The number that its record gets.
            provider: The endpoint and key for this sample's agent, in place of the runner's.
            model: Its model and sampling, in place of the runner's.

        Returns:
            A future of what `run` would return or raise. Its `cancel()` aborts a running sample too.

        Raises:
            SessionClosedError: The runner is closed.
        """
        future = self._thread.submit(task, sample, provider, model).record
        self._pending.add(future)
        reference = [self]  # a pending future keeps the runner open, and a settled one lets go of it
        future.add_done_callback(lambda done: reference.pop()._pending.discard(done))
        return future

    def map(
        self,
        tasks: Iterable[AnyTask],
        ordered: bool = True,
        *,
        sample: int = 0,
        provider: Provider | str | None = None,
        model: Model | str | None = None,
    ) -> Generator[Record, None, None]:
        """Run one sample of each task, and hand back the records one by one.

        Args:
            tasks: They are read lazily, so there may be any number.
            ordered: Whether records come in the order of `tasks`, or as they finish.
            sample: The number that their records get.
            provider: The endpoint and key for these agents, in place of the runner's.
            model: Their model and sampling, in place of the runner's.

        Returns:
            An iterator. Closing or dropping it aborts the samples that it has started.

        Raises:
            ValueError: A task cannot be used with the runner's options.
            SetupError: No worker or sandbox can be set up.
        """
        window = Window(tasks, self._thread.config.slots, ordered=ordered)

        def records() -> Generator[Record, None, None]:
            try:
                while window.fill(lambda task: self._thread.submit(task, sample, provider, model)):
                    finished = window.take()
                    if finished:
                        yield finished.result()
                    else:
                        _wait(window.unfinished)
            finally:
                window.cancel()

        return records()

    def close(self) -> None:
        """Abort what is still running or queued, and end every process. Closing it again does nothing."""
        self._thread.close()
        _wait([self._thread.closed])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exc_info: object) -> None:
        try:
            while kind is None:
                pending = [each for each in list(self._pending) if not each.done()]
                if not pending:
                    break
                _wait(pending)
        finally:
            self.close()


class Window:
    """The samples that one `map` has started and not yet handed back."""

    _AHEAD = 16
    """How many rounds of records may wait behind a slow sample."""

    def __init__(self, tasks: Iterable[AnyTask], slots: int, *, ordered: bool) -> None:
        if isinstance(tasks, str | bytes | Mapping) or not isinstance(tasks, Iterable):
            raise TypeError(f"tasks must be a list or another iterable of tasks, not {type(tasks).__name__}")
        self.calls: deque[SampleCall] = deque()
        self._tasks, self._slots, self._ordered = iter(tasks), slots, ordered
        self._error: Exception | None = None

    @property
    def unfinished(self) -> list[Future[Record]]:
        return [call.record for call in self.calls if not call.record.done()]

    def fill(self, submit: Callable[[AnyTask], SampleCall]) -> bool:
        """Start more samples, and return whether any is left. An error waits for those that were started."""
        room = min(self._slots - len(self.unfinished), self._slots * self._AHEAD - len(self.calls))
        try:
            for _, task in zip(range(room), self._tasks, strict=False):
                self.calls.append(submit(task))
        except Exception as error:
            self._error, self._tasks = error, iter(())
        if self._error and not self.calls:
            raise self._error
        return bool(self.calls)

    def take(self) -> Future[Record] | None:
        """The next record to hand back, if it is there."""
        for call in [self.calls[0]] if self._ordered else self.calls:
            if call.record.done():
                self.calls.remove(call)
                return call.record
        return None

    def cancel(self) -> None:
        for call in reversed(self.calls):
            call.record.cancel()


def _wait(futures: list[Future[Any]]) -> None:
    """Wait until one of them is done."""
    while futures and not wait(futures, _SIGNAL_POLL_SECONDS, FIRST_COMPLETED).done:
        pass
