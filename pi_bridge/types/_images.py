"""Images in prompts and tool results."""

import base64
import re

from . import _checks as check

ImageSource = bytes | check.StrPath
"""An image: its bytes, or the path of its file."""
Block = dict[str, str]

MAX_BYTES = 32 * 2**20
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


def image_block(data: bytes) -> Block | None:
    """Pi's content block for `data`, if it is in a format that models accept."""
    for mime_type, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return {"type": "image", "mimeType": mime_type, "data": base64.b64encode(data).decode()}
    return None


def load_images(sources: object) -> list[Block]:
    blocks = []
    for index, source in enumerate(check.items("images", sources or ())):
        name = f"images[{index}]"
        data = bytes(source) if isinstance(source, bytes | bytearray | memoryview) else _read(name, source)
        if len(data) > MAX_BYTES:
            raise ValueError(f"{name} must be at most {MAX_BYTES // 2**20} MiB")
        block = image_block(data)
        if not block:
            raise ValueError(f"{name} must be a PNG, JPEG, GIF or WebP image")
        blocks.append(block)
    return blocks


def _read(name: str, source: object) -> bytes:
    path = check.existing(name, source)
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)
