"""``pi-bridge demo``"""

import shlex
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pi_bridge import Confined, Host, SetupError, batch
from pi_bridge.cli._demo_bugs import BUGS, Bug
from pi_bridge.cli._output import ExitStatus, complain, tell
from pi_bridge.sandbox import Sandbox

if TYPE_CHECKING:
    from pi_bridge.testing import Reply, Request

_PYTHON = f"{shlex.quote(sys.executable)} -B"
_PAUSE = 0.25  # so that there is something to watch


def demo(*, out: Path | None = None) -> int:
    """Watch real Pi agents fix small bugs in parallel. The model is scripted, so no key is needed.

    Args:
        out: The folder for the results and the report; a new temporary one unless given.
    """
    from pi_bridge.testing import ScriptedModel  # no other command needs it

    out = out or Path(tempfile.mkdtemp(prefix="pi-bridge-demo-"))
    tell("The model in this demo is scripted. Pi, its tools, the edits and the hidden tests are real.")
    with ScriptedModel(_play) as scripted:
        tasks = map(_task, BUGS)
        results = batch.run(tasks, out, scripted.provider, scripted.model, sandbox=_sandbox(), progress=True)
    batch.print_report([results])
    page = out.resolve() / "report.html"
    batch.write_html([results], page)
    print(f"\n{results.summary.passed} of {len(BUGS)} bugs fixed. Open the report: {page.as_uri()}")
    if results.summary.passed != len(BUGS):
        complain("The demo should fix every bug. The report shows what went wrong.")
        return ExitStatus.UNFINISHED
    return ExitStatus.DONE


def _sandbox() -> Sandbox:
    """The script's commands are known to be harmless, so the demo runs where no sandbox does."""
    try:
        Confined().check()
    except SetupError:
        return Host()
    return Confined()


def _prompt(bug: Bug) -> str:
    return f"test_{bug.module}.py fails. Find the bug in {bug.module}.py and fix it."


def _task(bug: Bug) -> dict[str, Any]:
    test = f"from {bug.module} import *\n\nassert {bug.test}\n"
    return {
        "id": bug.module,
        "prompt": _prompt(bug),
        "files": {f"{bug.module}.py": bug.source, f"test_{bug.module}.py": test},
        "check_files": {"hidden_test.py": f"{test}assert {bug.hidden_test}\nprint('2 tests passed')\n"},
        "check": f"{_PYTHON} hidden_test.py",
    }


def _play(request: "Request") -> "Reply":
    from pi_bridge.testing import Call, Reply

    bug = next(bug for bug in BUGS if _prompt(bug) == request.prompt)
    path = f"{bug.module}.py"
    run_test = Call("bash", {"command": f"{_PYTHON} test_{path} && echo ok"})
    edit = Call("edit", {"path": path, "edits": [{"oldText": bug.wrong, "newText": bug.right}]})
    text, calls = [
        ("I'll run the test and read the code.", [run_test, Call("read", {"path": path})]),
        (bug.cause, [edit]),
        ("Now the test again.", [run_test]),
        (f"Fixed {path}. {bug.cause}", []),
    ][request.turn]
    return Reply(text, calls=calls, delay=_PAUSE)
