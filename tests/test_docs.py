"""Every Python block of the manual runs, or is a copy of the example that it names."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"(?:<!-- include: (?P<include>\S+) -->\s*?)?^(?P<indent> *)```python\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
# Defines the two names without adding lines to the block.
RUNNER = """
import runpy, sys
from pi_bridge import Model, Provider
names = {"provider": Provider(sys.argv.pop()), "model": Model("scripted", "completion")}
runpy.run_path("block.py", names, "__main__")
"""


def blocks(*, included):
    for page in PAGES:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            if bool(block["include"]) == included:
                line = text.count("\n", 0, block.start("code"))
                code = re.sub(f"(?m)^{block['indent']}", "", block["code"])
                values = (code, block["include"]) if included else (code,)
                yield pytest.param(*values, id=f"{page.relative_to(ROOT)}:{line}")


@pytest.mark.parametrize("code", list(blocks(included=False)))
def test_block_runs(code, scripted, tmp_path):
    server = scripted(lambda request: "This is a scripted answer.")
    (tmp_path / "block.py").write_text(code)
    command = [sys.executable, "-c", RUNNER, server.provider.base_url]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("code", "example"), list(blocks(included=True)))
def test_included_block_equals_its_file(code, example):
    assert code == (ROOT / example).read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\((?![a-z]+:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
