"""The time that a sandbox adds to a session and to each tool call, against none in the same run."""

import json
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from pi_bridge import Bubblewrap, CommandPrefix, PiPool
from pi_bridge.testing import Call, Request, ScriptedModel

ROUNDS = 50
SANDBOXES = {"none": None, "Bubblewrap()": Bubblewrap(), 'CommandPrefix(["env"])': CommandPrefix(["env"])}
CALLS = {"bash": {"command": "cat note"}, "read": {"path": "note"}, "grep": {"pattern": "hello"}}


def script(request: Request) -> Call | str:
    last = request.messages[-1]
    return Call(last["content"], CALLS[last["content"]]) if last["role"] == "user" else json.dumps(last)


def main() -> None:
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as cwd,
        ScriptedModel(script) as server,
        PiPool(server.provider, server.model, workers=1, cwd=cwd, tools=list(CALLS)) as pool,
    ):
        Path(cwd, "note").write_text("hello")
        for _ in range(ROUNDS):
            for name, sandbox in SANDBOXES.items():
                start, sending = time.perf_counter(), 0.0
                with pool.session(sandbox=sandbox) as session:
                    for tool in CALLS:
                        sent = time.perf_counter()
                        answer = json.loads(session.run(tool).text)["content"]
                        seconds[name, f"a send with one {tool}"].append(took := time.perf_counter() - sent)
                        sending += took
                        assert answer.endswith("hello"), answer
                seconds[name, "open and close"].append(time.perf_counter() - start - sending)
    print(f"Milliseconds: the median of {ROUNDS}, and the quartiles")
    for (name, step), samples in seconds.items():
        low, median, high = (1000 * value for value in statistics.quantiles(samples))
        ratio = statistics.median(samples) / statistics.median(seconds["none", step])
        print(f"{name:24}{step:24}{median:7.1f}  ({low:.1f} to {high:.1f})  {ratio:.1f}x")


if __name__ == "__main__":
    main()
