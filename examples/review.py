"""Review many files at once, and print the findings, worst first: python review.py FILE..."""

import os
import sys
from dataclasses import dataclass
from typing import Literal

from pi_bridge import Limits, Model, PiPool, Provider, Task

provider = Provider(os.getenv("BASE_URL", "https://api.openai.com/v1"), os.getenv("API_KEY", ""))
model = Model(os.environ["MODEL"], "completion")


@dataclass
class Finding:
    line: int
    severity: Literal["bug", "risk", "style"]
    problem: str


@dataclass
class Review:
    findings: list[Finding]


tasks = (Task(f"Review {path}.", id=path, output=Review) for path in sys.argv[1:])
findings: list[tuple[str | int, Finding]] = []

with PiPool(
    provider, model, workers=2, sessions_per_worker=8, tools=["read"], limits=Limits(turns=10)
) as pool:
    for result in pool.map(tasks):
        if result.ok:
            findings += [(result.id, finding) for finding in result.output.findings]
        else:
            print(f"{result.id}: not reviewed: {result.error or result.stop_reason}", file=sys.stderr)

for path, finding in sorted(findings, key=lambda pair: pair[1].severity):
    print(f"{path}:{finding.line}: {finding.severity}: {finding.problem}")
