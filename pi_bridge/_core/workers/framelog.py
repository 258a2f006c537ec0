"""Every frame as a structlog event. While nobody listens, structlog is not even imported."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TextIO

import msgspec

from pi_bridge._core.workers.frames import AfterTool, Answer, Frame
from pi_bridge._secrets.keys import mask
from pi_bridge.errors import SetupError


class FrameLog:
    """Writes to the program's own structlog set-up, if it has one, and to the file named by PI_BRIDGE_LOG."""

    def __init__(self) -> None:
        path = os.environ.get("PI_BRIDGE_LOG")
        self._file = _open(path) if path else None
        self._to_file = _json_lines(self._file) if self._file else None

    @property
    def wanted(self) -> bool:
        return self._file is not None or _is_configured()

    def write(self, event: str, worker: int, frame: Frame, secrets: Iterable[str]) -> None:
        import structlog

        content = msgspec.to_builtins(frame)
        content.pop("secrets", None)
        # These hold a tool's result before `after_tool` has seen it.
        if isinstance(frame, AfterTool):
            del content["content"]
        elif isinstance(frame, Answer) and isinstance(frame.value, dict) and frame.value.get("unfiltered"):
            del content["value"]
        content.pop("data", None)  # in base64, a key could not be masked
        public = msgspec.json.encode(content).decode()
        escaped = [msgspec.json.encode(secret).decode()[1:-1] for secret in secrets]
        with suppress(Exception):  # a broken log must not end paid work
            ids = {"worker": worker, "session": frame.session or None, "run": frame.run or None}
            fields = {**ids, "type": content["type"], "frame": msgspec.json.decode(mask(public, escaped))}
            if self._to_file:
                self._to_file.debug(event, **fields)
            if _is_configured():
                structlog.get_logger("pi_bridge").debug(event, **fields)

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # a log that cannot be flushed must not fail the worker's end
                self._file.close()


def _is_configured() -> bool:
    """Whether the program has set structlog up. Otherwise structlog would print each event."""
    is_configured = getattr(sys.modules.get("structlog"), "is_configured", None)
    return bool(is_configured and is_configured())


def _open(path: str) -> TextIO:
    try:
        return open(path, "a", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600))
    except OSError as error:
        raise SetupError(f"PI_BRIDGE_LOG names a file that cannot be written: {error}") from None


def _json_lines(file: TextIO) -> Any:
    import structlog
    from structlog.processors import JSONRenderer, TimeStamper, add_log_level

    processors: list[Any] = [add_log_level, TimeStamper(fmt="iso"), JSONRenderer()]
    return structlog.wrap_logger(structlog.WriteLogger(file), processors, structlog.BoundLogger, dict)
