"""What a reader should know before trusting a run's score."""

import re
from collections import Counter, defaultdict

from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._reports.samples import is_fault
from pi_bridge.batch._reports.summary import unresolved
from pi_bridge.batch._reports.text import plural, without_colours

MAX_KINDS = 3
_LEAST_FAILURES = 3
_TEST_FAILED = re.compile(r"AssertionError|FAILED \(failures=\d+\)")


def warnings(run: Results) -> list[str]:
    noted: defaultdict[str, list[str]] = defaultdict(list)
    for record in run.results:
        for text in record.warnings:
            noted[text].append(record.id)
    commonest = sorted(noted.items(), key=lambda item: -len(item[1]))
    faults = filter(is_fault, unresolved(run.results, run.errors))
    causes = Counter(record.error or record.stop_reason for record in faults)
    lines = [*_broken_checks(run), *_flagged(run), *_same_ending(run)]
    for text, ids in commonest[:MAX_KINDS]:
        lines.append(f"{plural(len(ids), 'sample')}, such as {ids[0]}: {text}")
    if len(noted) > MAX_KINDS:
        lines.append(f"{plural(len(noted) - MAX_KINDS, 'more warning')} in results.jsonl")
    for cause, count in causes.most_common(MAX_KINDS):
        lines.append(f"of those still to run, {count:,} met this: {cause}")
    return lines


def _broken_checks(run: Results) -> list[str]:
    """Count the failures of work on which the check gave no verdict, since the check may have a bug."""
    causes = Counter(record.broke_check for record in run.results if record.broke_check)
    return [
        f"{plural(causes.total(), 'sample')} failed by breaking the check, {count:,} of them with: "
        f"{without_colours(cause).rstrip('.')}. If the check is at fault, mend it and run `pi-bridge score`."
        for cause, count in causes.most_common(1)
    ]


def _flagged(run: Results) -> list[str]:
    if not run.summary.flagged:
        return []
    first = next(record for record in run.results if record.flags)
    count = plural(run.summary.flagged, "passing sample")
    return [f"{count} flagged, which `pi-bridge audit` lists. In {first.id}: {first.flags[0]}"]


def _same_ending(run: Results) -> list[str]:
    """Warn if most failed checks end alike, as they do when the check is at fault."""
    failures = [record for record in run.results if record.passed is False and not record.broke_check]
    lines = [record.check_last_line for record in failures]
    for line, count in Counter(filter(None, lines)).most_common(1):
        ordinary = run.summary.passed and _TEST_FAILED.fullmatch(line)
        if count >= _LEAST_FAILURES and count > len(lines) / 2 and not ordinary:
            found = f"{count:,} of {len(lines):,} failures end with the same line"
            return [f"{found}. Is the check sound? {without_colours(line)}"]
    return []
