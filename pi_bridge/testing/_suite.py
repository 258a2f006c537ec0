"""What every kind of sandbox must do, as tests."""

import json
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar

import pi_bridge
from pi_bridge.errors import ExecError, SessionClosedError, WorkspaceError
from pi_bridge.sandbox import Sandbox
from pi_bridge.testing._model import ScriptedModel
from pi_bridge.testing._request import Request
from pi_bridge.testing._steps import Call, Step
from pi_bridge.types import ExecResult, Task

_FILES = {"a.txt": "old\n", "src/b.txt": "b\n", ".gitignore": "*.log\n"}
_TOOLS = ["read", "bash", "edit", "write", "grep", "find", "ls"]
_PRINTS_LATER = "{ until [ -e go ]; do sleep 0.05; done; seq 100000 && %s; } &"
_WAIT_SECONDS = 60


class SandboxSuite:
    """Tests for pytest, which every kind of sandbox passes. Subclass it to run them on yours.

    They start about a dozen sandboxes, and ask no model.

    Example:
        class TestMine(SandboxSuite):
            sandbox = Mine()

    Attributes:
        sandbox: The sandbox to test.
    """

    sandbox: Sandbox
    _pool: ClassVar[Any]
    _resources: ClassVar[ExitStack]

    @classmethod
    def setup_class(cls) -> None:
        """Start a scripted model and a worker."""
        with ExitStack() as resources:
            server = resources.enter_context(ScriptedModel(_obey))
            cls._pool = resources.enter_context(pi_bridge.PiPool(server.provider, server.model, workers=1))
            cls._resources = resources.pop_all()

    @classmethod
    def teardown_class(cls) -> None:
        """End them."""
        cls._resources.close()

    def test_commands(self) -> None:
        """A command gets its folder and variables, and gives its own exit code and merged output."""
        with self._open(env={"WORD": "it's é"}) as env:
            assert env.exec("pwd; echo $WORD >&2; cat; exit 3") == ExecResult(3, f"{env.cwd}\nit's é\n")
            given = env.exec('pwd; echo "$WORD|$MORE"', env={"WORD": None, "MORE": "$x"}, cwd="src")
            assert given.output == f"{env.cwd}/src\n|$x\n"
            assert env.exec("echo ${TMPDIR:-/tmp}").output == f"{env.temp}\n"
            assert env.exec("no-such-program").exit_code == 127
            assert env.exec("kill -TERM $$") == ExecResult(143, "")
            assert env.exec("trap 'echo caught' INT; kill -INT $$").output == "caught\n"
            assert env.exec(f"echo {'x' * 110_000} >long; cat /dev/stdin; head -c 3 long").output == "xxx"
            long = env.exec("seq 300000").output
            assert long.startswith("1\n2\n") and "bytes left out" in long and long.endswith("\n300000\n")

            env.exec("rm -r src")
            assert _error(ExecError, lambda: env.exec("true", cwd="src")).missing_folder
            env.upload({"src/c": "again"})
            assert env.exec("cat c", cwd="src").output == "again"

    def test_time_limits(self) -> None:
        """A command that runs out of time is killed with its children, and its output is kept."""
        earlier = _sleeper()
        with self._open() as env, ThreadPoolExecutor() as threads:
            env.exec(f"{earlier} &")
            in_time = threads.submit(env.exec, "sleep 1.2; echo done", timeout=60)
            late = env.exec(f"trap '' TERM HUP; echo begun; {_sleeper()} & {_sleeper()}", timeout=2)
            assert late == ExecResult(None, "begun\n", timed_out=True)
            assert in_time.result() == ExecResult(0, "done\n")
            _wait_until(lambda: _commands(env) == [earlier])

    def test_background_processes(self) -> None:
        """They last, may keep printing, are listed however they hide, and end when they are told to."""
        printer, hidden, command = _sleeper(), _sleeper(), _sleeper()
        with self._open() as env, ThreadPoolExecutor() as threads:
            env.exec("true")
            assert env.processes() == []
            env.exec(_PRINTS_LATER % f"exec {printer}")
            env.exec(f"setsid env -i PATH=$PATH {hidden} >/dev/null 2>&1 &")
            assert env.exec(": >go; echo next").output == "next\n"
            _wait_until(lambda: _commands(env) == sorted([printer, hidden]))
            env.end_processes()
            assert env.exec("true").exit_code == 0
            _wait_until(lambda: not env.has_processes())

            waiting = threads.submit(env.exec, command)
            _wait_until(lambda: command in _commands(env))
            env.close()
            _error(SessionClosedError, waiting.result)

    def test_uploads_and_downloads(self) -> None:
        """Files and folders travel whole, whatever their names and bytes."""
        binary = bytes(range(256)) * 2500
        with self._open() as env, _folder() as here:
            (here / "source/deep").mkdir(parents=True)
            (here / "source/deep/run").write_text("#!/bin/sh\necho from a folder")
            outside = f"{env.temp}/new/it's here"
            env.upload({"tests/test.sh": "#!/bin/sh\necho ran", "-n": binary, "empty": "", outside: "é"})
            env.upload({"src": "a file now", "a.txt/below": "in a folder now", "copy": here / "source"})
            assert env.exec("./tests/test.sh; copy/deep/run; test -x ./-n") == ExecResult(
                1, "ran\nfrom a folder\n"
            )
            assert env.download("-n") == binary
            downloaded = [env.download(path).decode() for path in ("empty", "src", "a.txt/below", outside)]
            assert downloaded == ["", "a file now", "in a folder now", "é"]
            env.download_folder("copy", here / "back")
            assert (here / "back/deep/run").read_text().endswith("from a folder")

            env.exec("mkfifo pipe")
            assert "not a file" in str(_error(WorkspaceError, lambda: env.download("copy")))
            assert "not a file" in str(_error(WorkspaceError, lambda: env.download("pipe")))
            _error(FileNotFoundError, lambda: env.download("missing"))
            _error(WorkspaceError, lambda: env.upload({f"{outside}/below": b"touch ran\n" * 8000}))
            assert env.exec("test -e ran").exit_code == 1

    def test_links(self) -> None:
        """No link that an agent leaves leads an upload, or the download of a folder, to this machine."""
        with self._open() as env, _folder() as here:
            (here / "private").mkdir()
            (here / "private/secret").write_text("secret")
            env.exec(f"ln -s {here}/private tests; ln -s {here}/private/secret report; ln -s a.txt inner")
            assert env.download("inner") == b"old\n"
            env.download_folder(".", here / "back")
            assert {path.name for path in (here / "back").iterdir()} == {
                "a.txt",
                "src",
                ".gitignore",
                "inner",
            }
            env.upload({"tests/hidden.py": "hidden", "report": "mine"})
            assert [path.read_text() for path in (here / "private").iterdir()] == ["secret"]
            assert env.exec("cat tests/hidden.py report").output == "hiddenmine"

    def test_diffs_and_neighbours(self) -> None:
        """A diff starts at the baseline and applies elsewhere, and two environments share no files."""
        with self._open() as env, self._open() as other:
            assert env.diff() == ""
            env.exec("echo built >by-setup")
            env.set_baseline()
            env.exec(r"echo new >a.txt; rm src/b.txt; printf '\0\377' >c.bin; echo needed >out.log")
            diff = env.diff()
            assert "+new" in diff and "by-setup" not in diff and "out.log" not in diff
            assert "out.log" in str(env.left_out())

            other.exec(f"echo mine >{other.temp}/note")
            assert env.exec(f"rm -f {env.temp}/*; cat a.txt").output.endswith("new\n")
            assert other.exec(f"cat a.txt {other.temp}/note").output == "old\nmine\n"
            other.apply(diff)
            assert other.diff() == diff

    def test_checkpoints(self) -> None:
        """`restore` takes back what a check did, and touches nothing else."""
        look = "find . | sort; cat a.txt out.log test.sh src/b.txt; ls -i .gitignore"
        with self._open() as env:
            env.exec("echo kept >out.log; echo mine >test.sh")
            before = env.exec(look)
            env.checkpoint()
            env.upload({"hidden/test.py": "answer", "test.sh": "#!/bin/sh", f"{env.temp}/hidden/a": "answer"})
            env.exec("echo new >a.txt; rm -r out.log src; echo x >src; chmod 500 hidden")
            env.restore()
            assert env.exec(look) == before
            assert env.exec(f"test -e {env.temp}/hidden || test -x test.sh").exit_code == 1

    def test_pausing(self) -> None:
        """With a key, it comes back with its files and without its processes, or else starts afresh."""
        key = f"sandbox-suite-{uuid.uuid4()}"
        try:
            with self._open(key=key) as env:
                env.exec(f"echo new >a.txt; {_sleeper()} &")
            with self._open(key=key) as env:
                assert env.resumed == self.sandbox._can_pause
                assert env.exec("cat a.txt").output == ("new\n" if env.resumed else "old\n")
                assert ("+new" in env.diff()) == env.resumed
                assert env.processes() == []
        finally:
            with self._open(key=key) as env:
                env.discard()

    def test_tools(self) -> None:
        """All seven work on its files, and a task's result has their diff."""
        turns = [
            [Call("write", {"path": "new/é 'x'.py", "content": "def f(): pass\n"})],
            [Call("edit", {"path": "a.txt", "edits": [{"oldText": "old", "newText": "new"}]})],
            [
                Call("read", {"path": "a.txt"}),
                Call("grep", {"pattern": "def f"}),
                Call("find", {"pattern": "*.py"}),
                Call("ls", {"path": "src"}),
                Call("bash", {"command": "cat new/*"}),
                Call("read", {"path": "missing"}),
            ],
        ]
        workspace = pi_bridge.Workspace(files=_FILES)
        task = Task(_orders(*turns), workspace=workspace, sandbox=self.sandbox, tools=_TOOLS)
        result = self._pool.run(task)
        *answers, missing = _answers(result)[2:]
        assert answers == [
            "new\n",
            "new/é 'x'.py:1: def f(): pass",
            "new/é 'x'.py",
            "b.txt",
            "def f(): pass\n",
        ]
        assert missing.startswith("ENOENT")
        assert "-old\n+new\n" in (result.diff or "") and "+def f()" in (result.diff or "")

    def test_agents(self) -> None:
        """An abort ends an agent's command and no earlier one, and long output can be read inside."""
        service, child, command = _sleeper(), _sleeper(), _sleeper()
        with self._open() as env, self._pool.session(environment=env) as session:
            session.run(_orders([Call("bash", {"command": _PRINTS_LATER % f"exec {service}"})]))
            with ThreadPoolExecutor() as threads:
                stubborn = Call("bash", {"command": f"trap '' TERM HUP; {child} & {command}"})
                run = threads.submit(session.run, _orders([stubborn]))
                _wait_until(lambda: {child, command} <= set(_commands(env)))
                session.abort()
                assert run.result().stop_reason == "aborted"
            env.exec(": >go")
            _wait_until(lambda: _commands(env) == [service])

            cut = _answers(session.run(_orders([Call("bash", {"command": "seq 20000"})])))[-1]
            [log] = re.findall(r"Full output: (\S+)\]", cut)
            assert env.exec(f"head -c 4 {log}").output == "1\n2\n"

    def _open(self, **options: Any) -> "pi_bridge.Environment":
        workspace = pi_bridge.Workspace(files=_FILES)
        return pi_bridge.Environment(workspace=workspace, sandbox=self.sandbox, **options)


def _orders(*turns: list[Call]) -> str:
    """A prompt that has the model make these calls, turn by turn."""
    return json.dumps([[[call.name, call.arguments] for call in turn] for turn in turns])


def _obey(request: Request) -> Step:
    roles = [message["role"] for message in request.messages]
    prompt = len(roles) - 1 - roles[::-1].index("user")
    turns = json.loads(request.messages[prompt]["content"])[roles[prompt:].count("assistant") :]
    return [Call(name, arguments) for name, arguments in turns[0]] if turns else "Done."


def _answers(result: "pi_bridge.RunResult[Any]") -> list[str]:
    return [str(message["content"]) for message in result.messages if message["role"] == "tool_result"]


def _sleeper() -> str:
    """A command that lasts, and that nothing else runs."""
    return f"sleep 600.{uuid.uuid4().int % 10**9}"


def _commands(env: "pi_bridge.Environment") -> list[str]:
    return sorted(process.command for process in env.processes())


def _wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {_WAIT_SECONDS} seconds."
        time.sleep(0.1)


def _error(kind: type[Exception], action: Callable[[], object]) -> Any:
    try:
        action()
    except kind as error:
        return error
    raise AssertionError(f"There was no {kind.__name__}.")


@contextmanager
def _folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
