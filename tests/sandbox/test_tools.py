"""The seven tools answer inside a sandbox as Pi's own do outside."""

import json
import re
import shutil
import struct
import tempfile
import zlib
from pathlib import Path

import pytest
from attrs import evolve

from pi_bridge import Bubblewrap, CommandPrefix, Confined
from tests.sandbox.helpers import use

AWKWARD = 'it\'s a "$(name)" `x` *;é\\.txt'


def edit(path, old, new):
    return "edit", {"path": path, "edits": [{"oldText": old, "newText": new}]}


CALLS = {
    "read": [
        *[("read", {"path": path}) for path in ("a.txt", "@a.txt", "link", "folder-link/one.py", AWKWARD)],
        *[("read", {"path": path}) for path in ("empty", "binary", "big.txt", "wide.txt", "dot.png")],
        *[("read", {"path": path}) for path in ("missing", "src", "broken", "loop", "a.txt/below")],
        ("read", {"path": "big.txt", "offset": 59_990, "limit": 3}),
        ("read", {"path": "big.txt", "offset": 10**6}),
        ("read", {"path": "a.txt", "limit": -1}),
    ],
    "write": [
        *[
            ("write", {"path": path, "content": "é\0\r\n'$x\n"})
            for path in ("new/deep/file", "link", AWKWARD, "@types/a.d.ts", "wide\u3000space")
        ],
        *[("write", {"path": path, "content": "exit 1\n"}) for path in ("run.sh", "broken", "-n", "$&")],
        *[("write", {"path": path, "content": "echo >ran\n"}) for path in ("src", "a.txt/below")],
        ("write", {"path": "a.txt", "content": ""}),
        ("write", {"path": "large", "content": "0123456789" * 30_000}),
    ],
    "edit": [
        edit("link", "beta", "$& é"),
        edit("windows.txt", "one\ntwo", "1\n2"),
        edit("big.txt", "line 59999\n", "end\n"),
        edit("run.sh", "true", "false"),
        edit("a.txt", "absent", ""),
        edit("a.txt", "a", ""),
        edit("missing", "a", "b"),
    ],
    "ls": [
        ("ls", {}),
        ("ls", {"limit": 2}),
        *[("ls", {"path": path}) for path in ("src", "folder-link", "hollow", "a.txt", "missing")],
    ],
    "grep": [
        *[("grep", {"pattern": pattern}) for pattern in ("beta", "ignored", "nowhere", "(", "--flag", "odd")],
        ("grep", {"pattern": "BETA", "ignoreCase": True, "context": 1, "path": "link"}),
        ("grep", {"pattern": "f(", "literal": True, "glob": "./src/*.py"}),
        ("grep", {"pattern": "def", "path": "folder-link", "glob": "!two.py"}),
        ("grep", {"pattern": "line", "path": "big.txt"}),
        ("grep", {"pattern": "line", "path": "big.txt", "limit": 20_000}),
        ("grep", {"pattern": "line 1", "path": "big.txt", "limit": 2, "context": 2}),
        ("grep", {"pattern": "line 5000$", "path": "big.txt", "limit": 1, "context": 2}),
        ("grep", {"pattern": "x", "path": "wide.txt"}),
        ("grep", {"pattern": "x", "path": "missing"}),
    ],
    "find": [
        *[
            ("find", {"pattern": pattern})
            for pattern in ("*", "*.py", "./src/*.py", "**/ONE.py", "*.log", "[")
        ],
        ("find", {"pattern": "*.py", "path": "folder-link"}),
        ("find", {"pattern": "*", "path": "missing"}),
    ],
    "bash": [
        ("bash", {"command": command})
        for command in (
            "echo out; echo error >&2; pwd; cat; exit 3",
            "printf 'a\\0b\\377é'",
            "kill -9 $$",
            "trap 'kill 0' EXIT; echo done",
            "cat <<'E' >made\nit's $HOME\nE",
            f"echo {'x' * 150_000} >long",
            "seq 3000",
        )
    ]
    + [("bash", {"command": "sleep 600", "timeout": 0.2})],
}


def png():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"\0\xff\0\0")) + chunk(b"IEND", b"")


def fill(folder):
    files = {
        "a.txt": b"alpha\nbeta\ngamma\n",
        AWKWARD: b"awkward",
        "empty": b"",
        "binary": bytes(range(256)),
        "odd.txt": b"odd \xff " + "\u2028 text\r\n".encode(),
        "windows.txt": b"\xef\xbb\xbfone\r\ntwo\r\n",
        "big.txt": "".join(f"line {number}\n" for number in range(60_000)).encode(),
        "wide.txt": b"x" * 60_000,
        "dot.png": png(),
        "run.sh": b"true\n",
        "src/one.py": b"def f(): pass\n",
        "src/two.py": b"def g(): pass\n",
        ".gitignore": b"*.log\n",
        "out.log": b"ignored\n",
    }
    for name in ("src", "hollow"):
        (folder / name).mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    for name, target in {"link": "a.txt", "folder-link": "src", "broken": "gone", "loop": "loop"}.items():
        (folder / name).symlink_to(target)
    (folder / "run.sh").chmod(0o755)


def play(agent, sandbox, calls, *, host, inside, cwd):
    """The answers to the calls, and the files afterwards."""
    fill(host)
    session = agent(sandbox, cwd=cwd)
    answers = []
    for name, arguments in calls:
        result = use(session, name, **arguments)
        text = re.sub(r"/\S+/pi-bash-\w+\.log", "LOG", result.content.replace(str(inside), "CWD"))
        answers.append((result.is_error, sorted(text.split("\n")) if name == "find" else text))
    files = {
        str(path.relative_to(host)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in host.rglob("*")
    }
    return answers, files


@pytest.mark.parametrize("tool", CALLS)
def test_same_answers_and_files_as_outside(tool, agent, container, tmp_path):
    calls = CALLS[tool]
    plain, wrapped = tmp_path / "Plain [1]", tmp_path / "Wrapped [1]"
    expected = play(agent, None, calls, host=plain, inside=plain, cwd=plain)
    assert not all(is_error for is_error, _ in expected[0])

    assert play(agent, Bubblewrap(), calls, host=wrapped, inside=wrapped, cwd=wrapped) == expected

    host = Path(tempfile.mkdtemp(dir=container.root))
    prefix = CommandPrefix(container.prefix, cwd=f"/{host.name}")
    assert play(agent, prefix, calls, host=host, inside=prefix.cwd, cwd=tmp_path) == expected
    shutil.rmtree(host)


def test_find_says_when_there_is_more(agent, work):
    fill(work)
    inside, outside = (use(agent(box), "find", pattern="*", limit=2).content for box in (Confined(), None))
    assert inside.split("\n")[2:] == outside.split("\n")[2:]
    assert "2 results limit reached" in inside


def test_an_image_reaches_the_model(agent, server, work):
    fill(work)
    use(agent(Confined(), model=evolve(server.model, supports_images=True)), "read", path="dot.png")
    assert "data:image/png;base64,iVBOR" in json.dumps(server.requests[-1].body)


@pytest.mark.parametrize(
    "ending", [{"command": "seq 100000"}, {"command": "seq 100000; sleep 600", "timeout": 4}]
)
def test_the_full_output_is_readable_inside(agent, sandbox, ending):
    session = agent(sandbox)
    (log,) = re.findall(r"Full output: (\S+)\]", use(session, "bash", **ending).content)
    assert use(session, "read", path=log, limit=2).content.startswith("1\n2\n\n[99999 more lines")
    assert session.exec(f"head -c 4 {log}").output == "1\n2\n"


def test_parallel_edits_of_one_file_all_land(agent, sandbox):
    session = agent(sandbox)
    use(session, "write", path="/tmp/shared.txt", content="a b c d e")
    session.send(json.dumps([edit("/tmp/shared.txt", letter, letter.upper()) for letter in "abcde"]))
    assert use(session, "read", path="/tmp/shared.txt").content == "A B C D E"


def test_many_commands_at_once_keep_their_own_output(agent):
    events = agent(Confined()).send(json.dumps([["bash", {"command": f"echo {n}"}] for n in range(40)]))
    numbers = {
        event.tool_call_id: event.arguments["command"][5:] for event in events if event.type == "tool_call"
    }
    assert {e.tool_call_id: e.content.strip() for e in events if e.type == "tool_result"} == numbers
    assert len(numbers) == 40


def test_a_nul_in_a_path_is_an_error(agent):
    session = agent(Confined())
    result = use(session, "write", path="a\0b", content="x")
    assert result.is_error and "NUL" in result.content
    assert use(session, "ls").content == "(empty directory)"
