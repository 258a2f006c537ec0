"""A command's output, bounded. The start says what ran, and the end how it went."""

_HEAD_BYTES, _TAIL_BYTES = 16 * 1024, 48 * 1024
MAX_OUTPUT_BYTES = 256 * 2**20


class TooMuchOutputError(Exception):
    """A command that never stops printing has to be stopped."""


class BoundedOutput:
    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped = 0

    async def write(self, data: bytes) -> None:
        self._kept += data
        excess = len(self._kept) - _HEAD_BYTES - _TAIL_BYTES
        if excess > 0:
            del self._kept[_HEAD_BYTES : _HEAD_BYTES + excess]
            self._dropped += excess
        if self._dropped + len(self._kept) > MAX_OUTPUT_BYTES:
            raise TooMuchOutputError(
                f"The command was stopped: it printed more than {MAX_OUTPUT_BYTES} bytes."
            )

    def __str__(self) -> str:
        gap = f"\n[{self._dropped} bytes left out]\n".encode() if self._dropped else b""
        return (self._kept[:_HEAD_BYTES] + gap + self._kept[_HEAD_BYTES:]).decode(errors="replace")
