import base64
import struct
import zlib
from pathlib import Path

from pi_bridge import Price
from pi_bridge.testing import Call, Reply

HERE = Path(__file__).parent
# A scripted reply reports 10 input and 5 output tokens, so each costs ten cents.
TEN_CENTS = Price(5_000, 10_000)


def tool_results(result):
    return [(each["content"], each["is_error"]) for each in result.messages if each["role"] == "tool_result"]


def said(messages, role="user"):
    return [each["content"] for each in messages if each["role"] == role]


def busy(request):
    """A model that never finishes."""
    return Reply(f"step {request.turn}", calls=Call("read", {"path": "missing"}))


def schema_of(request, name):
    """A tool's parameters as the endpoint got them, in any format."""
    tools = [each.get("function", each) for each in request.body["tools"]]
    (found,) = [each for each in tools if each["name"] == name]
    return found.get("parameters") or found["input_schema"]


def png(red=0):
    """One pixel."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes([0, red, 0, 0])))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def has_image(request, data):
    return base64.b64encode(data).decode() in str(request.body)
