"""One worker's life: frames in and out, a heartbeat, and its death as state."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import trio

from pi_bridge._core.workers import frames, protocol
from pi_bridge._core.workers.framelog import FrameLog
from pi_bridge._core.workers.frames import Frame
from pi_bridge._core.workers.process import WorkerProcess, describe_exit
from pi_bridge._secrets import Masks
from pi_bridge._secrets.keys import mask
from pi_bridge.errors import BridgeError, PiError, SetupError

# Patience is counted in beats, never in elapsed time: Python itself may have been suspended.
BEAT_SECONDS = 1.0
_BEATS_SUSPENDED, _BEATS_SILENT, _BEATS_STARTING, _BEATS_ABORTING = 3, 30, 120, 15
_EXIT_SECONDS = 5
_READ_BYTES = 256 * 1024
_ERRORS: dict[str, type[Exception]] = {"setup": SetupError, "invalid": ValueError, "failed": PiError}


class Receiver(Protocol):
    """A session, as its worker sees it. Neither method may wait."""

    secrets: set[str]
    masks: Masks

    def receive(self, frame: frames.SessionFrame) -> None: ...
    def fail(self, error: BridgeError) -> None: ...


class Worker:
    def __init__(self, process: WorkerProcess, log: FrameLog) -> None:
        self.pid, self.marks, self.temp = process.pid, process.marks, process.temp
        self.channels: dict[int, Receiver] = {}
        self.load: Counter[str] = Counter()
        """The fleet's count of leases, by kind."""
        self.rss = 0
        """Bytes of memory when a session last closed."""
        self.stuck = False
        """A session would not close, and what it is stuck in may catch the next."""
        self.alive = True
        self.greeted = False
        self.died_shared = False
        self.death: BridgeError | None = None
        self.settled = trio.Event()
        """Set once it has greeted, or is gone."""
        self.gone = trio.Event()
        """Set once it has exited and all that it started is dead."""
        self._process, self._log = process, log
        self._life = trio.CancelScope()
        self._kill_reason: str | None = None
        self._heard = False
        self._unsent = bytearray()
        self._backlog = trio.lowlevel.ParkingLot()
        self._requests = itertools.count(1)
        self._awaited: dict[int, Callable[[frames.Reply | None], None]] = {}

    async def serve(self) -> None:
        """Runs until the worker is gone."""
        try:
            with self._life:
                async with trio.open_nursery() as nursery:
                    for work in (self._write_backlog, self._beat, self._process.collect_output):
                        nursery.start_soon(work)
                    await self._read()
                    nursery.cancel_scope.cancel()
        finally:
            self.alive = False
            self.died_shared = self.load["task"] + self.load["session"] > 1
            graceful = self.greeted and not self._kill_reason
            self._on_exit(await self._process.end(_EXIT_SECONDS if graceful else 0))

    def stop(self) -> None:
        self.alive = False
        self._life.cancel()

    def send(self, *sent: Frame) -> None:
        """Send frames without waiting. Those for a dead worker are dropped: its channels will hear of it."""
        data = b"".join(map(protocol.encode, sent))
        if not self.alive:
            return
        if self._log.wanted:
            self._log_frames("frame_sent", sent)
        if not self._unsent:
            data = data[self._write(data) :]
        if data:
            self._unsent += data
            self._backlog.unpark()

    async def request(self, frame: frames.Request, *, after: Sequence[Frame] = ()) -> Any:
        """Send `after`, then `frame`, which gains its `request` number, and return the reply's value.

        Raises the error of the refusal's kind, or the worker's death.
        """
        if self.death:
            raise copy.copy(self.death)
        number = frame.request = next(self._requests)
        replies: list[frames.Reply | None] = []
        answered = trio.Event()

        def deliver(reply: frames.Reply | None) -> None:
            replies.append(reply)
            answered.set()

        self.send(*after, frame)
        self._awaited[number] = deliver
        try:
            await answered.wait()
        finally:
            del self._awaited[number]
        reply = replies[0]
        if not reply:
            assert self.death
            raise copy.copy(self.death)
        if reply.error:
            raise _ERRORS[reply.error.kind](mask(reply.error.message, self._secrets_of(frame)))
        return reply.value

    async def await_abort(self, ended: trio.Event) -> None:
        """Wait for an aborted run to end. A worker that will not end it is frozen."""
        for _ in range(_BEATS_ABORTING):
            with trio.move_on_after(BEAT_SECONDS):
                return await ended.wait()
        self._kill("did not answer an abort")
        await ended.wait()

    async def _read(self) -> None:
        decoder = protocol.Decoder()
        while True:
            await trio.lowlevel.wait_readable(self._process.socket)
            try:
                data = self._process.socket.recv(_READ_BYTES)
            except BlockingIOError:
                continue
            except OSError:
                data = b""
            if not data:
                with trio.move_on_after(1):  # for its own exit status, not that of our signal
                    await self._process.exited()
                return
            self._heard = True
            try:
                received = decoder.feed(data)
                if self._log.wanted:
                    self._log_frames("frame_received", received)
                for frame in received:
                    self._route(frame)
            except Exception as error:
                self._kill_reason = f"broke the protocol ({type(error).__name__}: {error})"
                return

    def _route(self, frame: frames.Incoming) -> None:
        match frame:
            case frames.Reply():
                deliver = self._awaited.get(frame.request)
                if deliver:
                    deliver(frame)
            case frames.Hello():
                if frame.protocol != frames.VERSION:
                    raise protocol.ProtocolError(f"it speaks version {frame.protocol}, not {frames.VERSION}")
                self.greeted = True
                self.settled.set()
            case frames.Pong():
                pass
            case _:
                channel = self.channels.get(frame.session)
                if channel:
                    channel.receive(frame)

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return self._process.socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:  # the reader is about to find out why
            return len(data)

    @trio.lowlevel.enable_ki_protection
    async def _write_backlog(self) -> None:
        while True:
            if not self._unsent:
                await self._backlog.park()
            await trio.lowlevel.wait_writable(self._process.socket)
            del self._unsent[: self._write(self._unsent)]

    @trio.lowlevel.enable_ki_protection
    async def _beat(self) -> None:
        missed = 0
        while True:
            await trio.sleep(BEAT_SECONDS)
            missed = 0 if self._heard else missed + 1
            self._heard = False
            patience = _BEATS_SILENT if self.greeted else _BEATS_STARTING
            if missed >= patience or (missed >= _BEATS_SUSPENDED and self._process.is_suspended):
                return self._kill(f"froze: it missed {missed} pings")
            self.send(frames.Ping())

    def _kill(self, verdict: str) -> None:
        """Kill it. The reader goes on to the end, so that no finished message is lost."""
        self._kill_reason = self._kill_reason or verdict
        self.alive = False
        self._process.kill()
        self._life.relative_deadline = _EXIT_SECONDS

    def _on_exit(self, status: int) -> None:
        secrets = set().union(*({*channel.secrets, *channel.masks} for channel in self.channels.values()))
        output = mask(self._process.output, secrets)
        fate = f"{self._kill_reason}, and was killed" if self._kill_reason else describe_exit(status)
        message = f"The worker (pid {self.pid}) {mask(fate, secrets)}."
        message += f" It printed:\n{output}" if output else ""
        self.death = BridgeError(message, exit_status=status, stderr=output)
        self._log.close()
        for deliver in list(self._awaited.values()):
            deliver(None)
        for channel in list(self.channels.values()):
            channel.fail(self.death)
        self.settled.set()
        self.gone.set()

    def _log_frames(self, event: str, logged: Sequence[Frame]) -> None:
        for frame in logged:
            self._log.write(event, self.pid, frame, self._secrets_of(frame))

    def _secrets_of(self, frame: Frame) -> Iterable[str]:
        channel = self.channels.get(frame.session)
        return {*channel.secrets, *channel.masks} if channel else ()
