"""Images in prompts and tool results."""

import base64
import re

from . import _checks as check

ImageSource = bytes | check.StrPath
Block = dict[str, str]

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
        if not isinstance(source, bytes):
            path = check.existing(name, source)
            source = path.read_bytes() if path.is_file() else b""
        if not (block := image_block(source)):
            raise ValueError(f"{name} must be a PNG, JPEG, GIF or WebP image")
        blocks.append(block)
    return blocks
