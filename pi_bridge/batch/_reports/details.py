"""All that the page's dialog shows of one sample."""

from collections.abc import Callable, Iterator

import msgspec

from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._reports.samples import ShownSample
from pi_bridge.batch._reports.text import as_text, dollars, duration, number, plural, without_colours
from pi_bridge.batch._reports.transcript import Piece, readable_diff, transcript
from pi_bridge.batch._store.folder import artefact_folder
from pi_bridge.batch._store.records import EARNED, Artefacts, Record, RunFolderError, Scoring

MIN_PIECE, MAX_PIECE = 200, 200_000

Reader = Callable[[Results, Record], Artefacts]

_VERDICTS = {True: "passed", False: "failed", None: "not graded"}


class Details(msgspec.Struct):
    outcome: str
    facts: list[tuple[str, str]]
    cause: str
    """What went wrong, which is shown above every tab."""
    tabs: dict[str, list[Piece]]


def details(sample: ShownSample, read: Reader = Results.artefacts) -> Details:
    record, causes = sample.record, [sample.ending.error]

    def artefacts_of(record: Record) -> Artefacts:
        try:
            return read(sample.run, record)
        except RunFolderError as error:
            causes.append(str(error))
            return Artefacts()

    artefacts = artefacts_of(record)
    if record.passed is not None and record.folder and not _has_folder(sample):
        causes.append(f"Its folder {record.folder} is missing, with its transcript, diff and check output.")
    said = list(transcript(artefacts))
    if record.text and not any(piece.kind == "agent" for piece in said):
        said.append(Piece("agent", "Answer", record.text))
    if record.output is not None:
        said.append(Piece("output", "Structured output", as_text(record.output)))
    tabs = {
        "Transcript": said,
        "Diff": list(_diff(record, artefacts.diff)),
        "Check": list(_check(record, artefacts.check_output)),
        "Metadata": [Piece("output", name, as_text(value)) for name, value in record.metadata.items()],
        "History": list(_history(sample, artefacts_of)),
        "Prompt": list(_prompt(artefacts)),
    }
    for name in tabs.keys() - {"Diff"}:  # in a diff, colour codes are content
        tabs[name] = [Piece(kind, title, without_colours(text)) for kind, title, text in tabs[name]]
    return Details(sample.outcome, _facts(sample), without_colours("\n".join(filter(None, causes))), tabs)


def shorten(found: Details, room: int, folder: str) -> Details:
    """Cut the middle out of the longest pieces until all fit in `room` characters. Prompts do not count."""
    counted = {name: pieces for name, pieces in found.tabs.items() if name != "Prompt"}
    limit = fair_share([len(piece.text) for pieces in counted.values() for piece in pieces], room)
    for name, pieces in counted.items():
        found.tabs[name] = [Piece(kind, title, cut(text, limit, folder)) for kind, title, text in pieces]
    found.cause = cut(found.cause, max(limit, 10 * MIN_PIECE), folder)
    return found


def cut(text: str, limit: int, folder: str) -> str:
    if len(text) <= limit + MIN_PIECE:
        return text
    half = limit // 2
    return (
        f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out; see {folder} ...]\n{text[-half:]}"
    )


def _has_folder(sample: ShownSample) -> bool:
    return any(
        (folder / artefact_folder(sample.record, scored=True)).exists() for folder in sample.run.folders
    )


def _facts(sample: ShownSample) -> list[tuple[str, str]]:
    record, unfinished = sample.record, sample.outcome in ("running", "paused")
    earlier = [error for error in sample.errors if error is not sample.ending]
    facts = {
        "Score": "" if record.score in (None, record.passed) else number(record.score or 0),
        "Flagged": "see the Check tab" if record.flags else "",
        "Sample": str(record.sample or ""),
        "Stop reason": "" if unfinished and sample.ending is record else sample.ending.stop_reason,
        "Attempts": str(record.attempts) if record.attempts > 1 else "",
        "Turns": f"{record.turns:,}",
        "Tokens": f"{record.usage.total_tokens:,}",
        "Cost": "" if record.cost is None else dollars(record.cost),
        "Judge's part": dollars(record.judge_usage.cost) if record.judge_usage.total_tokens else "",
        "Set-up": duration(record.setup_seconds) if record.setup_seconds else "",
        "Agent": duration(record.seconds) if record.seconds else "",
        "Check": duration(record.check_seconds) if record.check_seconds else "",
        "Earlier errors": str(len(earlier) or ""),
        "Interruptions": str(len(record.interruptions) or ""),
    }
    return [(name, value) for name, value in facts.items() if value]


def _diff(record: Record, diff: str | None) -> Iterator[Piece]:
    if record.beyond_diff:
        yield Piece("note", "Not in the diff", record.beyond_diff)
    if diff:
        yield Piece("diff", "", readable_diff(diff))


def _check(record: Record, output: str | None) -> Iterator[Piece]:
    yield from (Piece("error", "Warning", warning) for warning in record.warnings)
    for what in (record.tampering or {}).values():
        yield Piece("error", "Flagged" if record.passed else "Observed", f"The agent {what}.")
    for name, label in record.labels.items():
        yield Piece(
            "error" if label.value == "no" and name == EARNED else "note",
            f"{name}: {label.value}",
            str(label),
        )
    yield from _scores(record)
    more = dict(record.details)
    rubric = more.pop("rubric", None)
    if rubric:
        yield Piece("note", "Rubric", as_text(rubric))
    if record.check_timed_out:
        yield Piece("error", "Timed out", output or "")
    elif record.check_exit_code is not None:
        yield Piece("output", f"Exit status {record.check_exit_code}", output or "")
    elif output is not None:
        yield Piece("output", "Output", output)
    yield from (Piece("output", name, as_text(value)) for name, value in more.items())


def _scores(scoring: Record | Scoring) -> Iterator[Piece]:
    # A single score that only repeats the verdict is not shown.
    if scoring.reasons or list(scoring.scores.values()) != [scoring.passed]:
        for name in scoring.scores | scoring.reasons:
            title = f"{name}: {number(scoring.scores[name])}" if name in scoring.scores else name
            yield Piece("note", title, scoring.reasons.get(name, ""))


def _history(sample: ShownSample, artefacts_of: Callable[[Record], Artefacts]) -> Iterator[Piece]:
    record = sample.record
    for error in sample.errors:
        if error is sample.ending:
            continue
        cost = f" · {dollars(error.cost)}" if error.cost else ""
        yield Piece("turn", "Not scored", f"{error.finished_at} · {plural(error.turns, 'turn')}{cost}")
        yield Piece("error", error.stop_reason, error.error or "")
        # The folder keeps the latest error's transcript. Work that was carried on is in the sample's own.
        if error is sample.errors[-1] and not (error.rollout and error.rollout == record.rollout):
            yield from transcript(artefacts_of(error))
    if record.interruptions:
        yield Piece("note", "Paused and resumed", "\n".join(record.interruptions))
    if record.recoveries:
        yield Piece("note", "Worker crashes", f"The agent went on after {record.recoveries:,}.")
    earlier = [(f"Attempt {n}", each) for n, each in enumerate(record.earlier_attempts, 1)]
    for title, scoring in earlier + [("Earlier scoring", each) for each in record.earlier_scores]:
        yield Piece("turn", title, " · ".join(filter(None, [_VERDICTS[scoring.passed], scoring.finished_at])))
        yield from _scores(scoring)
        if scoring.check_output:
            yield Piece("output", "Check output", scoring.check_output)


def _prompt(artefacts: Artefacts) -> Iterator[Piece]:
    if artefacts.system_prompt:
        yield Piece("user", "System prompt", artefacts.system_prompt)
    for tool in artefacts.tools:
        parameters = msgspec.json.format(as_text(tool.get("parameters") or {}), indent=2)
        yield Piece("call", as_text(tool.get("name")), f"{tool.get('description', '')}\n\n{parameters}")


def fair_share(lengths: list[int], room: int, most: int = MAX_PIECE) -> int:
    """Return the greatest length that pieces can keep, when short ones leave their share to the long."""
    for index, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - index)
        if length > share:
            return min(max(share, MIN_PIECE), most)
        room -= length
    return most
