"""Results and progress in a real Jupyter kernel, and as tables."""

import json
import sys
from html.parser import HTMLParser

import attrs
import pandas
from jupyter_client import KernelManager

from pi_bridge import Task, Workspace
from pi_bridge.testing import Call, Reply
from tests.support import has_bubblewrap

MARKUP = "<script>alert(1)</script> **$x$** &amp;"
CELLS = [
    """
from pi_bridge import Model, PiPool, Provider, Task, Workspace, batch
provider, model = Provider({url!r}), Model("m", "completion")
with PiPool(provider, model, workers=1) as pool:
    result = pool.run(Task("Write.", workspace=Workspace()))
result""",
    """
rows = [{{"id": f"<i>{{n}}", "prompt": "Write.", "expect": "script"}} for n in range(3)]
results = batch.run(rows, "out", provider, model, workers=1, progress=True)""",
    "results",
    "import pandas; pandas.DataFrame(results.to_dict())[['id', 'passed', 'total_tokens']].values.tolist()",
]


def script(request):
    write = Call("write", {"path": "<b>.html", "content": f"{MARKUP}\n"})
    return Reply(MARKUP, delay=0.3) if request.turn else write


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def outputs_of(cells, folder):
    """For each cell, the messages that a notebook would show."""
    manager = KernelManager(transport="ipc", ip="kernel", connection_file=str(folder / "kernel.json"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=folder)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=60)
        for cell in cells:
            messages = []
            reply = client.execute_interactive(cell, output_hook=messages.append, timeout=90)["content"]
            assert reply["status"] == "ok", "\n".join(reply["traceback"])
            yield [each for each in messages if each["msg_type"] not in ("status", "execute_input")]
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def test_a_kernel_displays_results_and_updates_progress_in_place(scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the kernel's sockets are files there
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    url = scripted(script).provider.base_url
    first, progress, (report,), (table,) = outputs_of([cell.format(url=url) for cell in CELLS], tmp_path)
    *notices, shown = first
    assert len(notices) == (not has_bubblewrap())  # a weaker sandbox says what it lacks

    page = Page(shown["content"]["data"]["text/html"])
    assert page.tags == {"div", "p", "b", "pre", "details", "summary", "span"}
    assert page.text.count(MARKUP) == 4 and f"+{MARKUP}" in page.text and "call of write" in page.text

    bar = [each for each in progress if "display_id" in each["content"].get("transient", {})]
    assert [each["msg_type"] for each in bar] == ["display_data"] + ["update_display_data"] * (len(bar) - 1)
    assert len({each["content"]["data"]["text/plain"] for each in bar}) > 2
    assert bar[-1]["content"]["data"]["text/plain"].startswith("3/3 done, 3 passed")
    assert not any("passed" in str(each["content"]) for each in progress if each not in bar)

    page = Page(report["content"]["data"]["text/html"])
    assert page.tags == {"pre"} and "100" in page.text
    assert table["content"]["data"]["text/plain"] == str([[f"<i>{n}", True, 30] for n in range(3)])


@attrs.frozen
class Verdict:
    safe: bool


def test_a_result_is_a_row_of_plain_data(pool, serve):
    _, endpoint = serve([Call("final_answer", {"safe": True})])
    row = pool.run(Task("Judge.", id=7, output=Verdict, workspace=Workspace(), **endpoint)).to_dict()
    assert json.loads(json.dumps(row)) == row
    columns = ["id", "ok", "output", "input_tokens", "cost", "diff"]
    assert pandas.DataFrame([row])[columns].values.tolist() == [[7, True, {"safe": True}, 10, None, ""]]
