"""Study a bug once, try three fixes, print the shortest that passes: python best_of_n.py TEST_COMMAND

Run it in a git repository with everything committed. Each attempt works in a clone.
"""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shlex import quote

from pi_bridge import Limits, Model, PiPool, Provider

provider = Provider(os.getenv("BASE_URL", "https://api.openai.com/v1"), os.getenv("API_KEY", ""))
model = Model(os.environ["MODEL"], "completion")
test_command = sys.argv[1]


def attempt(approach: str) -> str | None:
    """The patch, if the tests pass with it."""
    with tempfile.TemporaryDirectory() as folder, study.fork(cwd=folder, tools=None) as fork:
        fork.exec(f"git clone --quiet {quote(os.getcwd())} .")
        fork.run(f"You are now in a copy, at {folder}. Fix the bug there, {approach}. Leave the tests alone.")
        fork.exec("git add --all && git diff --cached --binary > .git/fix.patch")
        passed = fork.exec(test_command, timeout=600).exit_code == 0
        return Path(folder, ".git/fix.patch").read_bytes().decode() if passed else None


with (
    PiPool(provider, model, workers=1, limits=Limits(turns=30)) as pool,
    pool.session(tools=["read"]) as study,
):
    failure = study.exec(test_command, timeout=600).output
    study.run(f"`{test_command}` fails. Find out why.\n\n{failure}")
    with ThreadPoolExecutor() as threads:
        approaches = ["with the smallest change", "at its root", "by rewriting the function"]
        patches = [patch for patch in threads.map(attempt, approaches) if patch]

if not patches:
    sys.exit("No attempt passed the tests.")
print(min(patches, key=len), end="")
