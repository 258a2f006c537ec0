"""Reads what earlier releases wrote into a run folder. No other module knows their formats.

A resumed folder holds old records beside new ones, so each is recognised by its own content.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from attrs import evolve

from pi_bridge.batch._store.jsonl import to_json, write_durably
from pi_bridge.batch._store.records import Artefacts, Manifest, Record, RunFolderError, fingerprint
from pi_bridge.batch._store.state import Phase, SampleState, log_key
from pi_bridge.journal import Journal
from pi_bridge.types import Usage

if TYPE_CHECKING:
    from pi_bridge.batch._task.task import BatchTask

_V1_SETTINGS = (
    *("template", "tools", "custom_tools", "system_prompt"),
    *("limits", "check_seconds", "python_check", "sandbox"),
)
_V1_METADATA = ("match", "rubric", "solve", "solve_files", "container", "on_start")
"""Columns of these names were no fields yet."""
_MESSAGES, _DETAILS = "transcript.json", "details.json"


class _AnyState(msgspec.Struct):
    phase: str | None = None


def is_v1_record(record: Record) -> bool:
    return not record.rollout


def is_v1_settings(settings: Mapping[str, Any]) -> bool:
    return "endpoint" not in settings


def v1_result(record: Record, folder: Path) -> Record:
    """Add the scores and the check's last line, which version 1 did not store. `folder` is the sample's."""
    if record.passed is not None and not record.scores:
        record = evolve(record, score=float(record.passed), scores={"score": float(record.passed)})
    output = folder / "check.txt"
    if record.check_exit_code and not record.check_last_line and not output.is_symlink() and output.is_file():
        with suppress(OSError):
            last_line = output.read_text(errors="replace").strip().rpartition("\n")[2]
            record = evolve(record, check_last_line=last_line[-300:])
    return record


def v1_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that version 1 recorded. The others are unknown, and not at their defaults."""
    return {name: settings.get(name) for name in _V1_SETTINGS}


def v1_endpoint(manifest: Manifest) -> str | None:
    return manifest.operation.get("base_url")


def v1_fingerprints(task: "BatchTask") -> list[str]:
    """What version 1 may have stored for this task: which columns were metadata depended on the template."""
    parts = [part for part in task.fingerprint.split() if part.partition(":")[0] not in _V1_METADATA]
    found = [parts]
    if task.row:  # metadata counts only where a Python check may read it
        others = [part for part in parts if not part.startswith("metadata:")]
        for names in (_V1_METADATA, ("eval_script",)):
            columns = {name: value for name, value in task.row.items() if _spelling(name) in names}
            metadata = task.metadata | msgspec.json.decode(msgspec.json.encode(columns, enc_hook=str))
            found.append([*others, *fingerprint({"metadata": metadata}).split()])
    return [" ".join(sorted(each, key=lambda part: part.partition(":")[0])) for each in found]


def is_v2_state(data: bytes) -> bool:
    return msgspec.json.decode(data, type=_AnyState).phase is None


def v2_state(data: bytes, journal: Journal) -> SampleState:
    """A paused sample of version 2. Its `serial` moved on after each prompt, and after each judge."""
    old = msgspec.json.decode(data, type=dict[str, Any])
    awaits_check = old.get("awaits_check", False)
    phase = Phase.SOLVED if awaits_check else Phase.SOLVING if old.get("step_begun") else Phase.NEW
    grades = [grade | {"value": grade["scores"]} for grade in old.get("grades", [])]
    state = msgspec.json.decode(to_json(old | {"phase": phase, "grades": grades}), type=SampleState)
    serial = old.get("serial", 0)
    state = evolve(
        state,
        prompts=serial,
        left_processes=old.get("setup_left_processes", False) or (awaits_check and state.left_processes),
        diff_is_whole=old.get("diff_has_all_files", False),
    )
    if not journal.read(log_key(state.record, 0)):  # it ran on a Dask worker, and this is all there is of it
        return state
    state = evolve(state, artefacts=Artefacts(diff=state.artefacts.diff))
    return state.with_record(usage=Usage(), turns=0, seconds=0.0, judge_usage=Usage())


def with_conversation(artefacts: Artefacts, folder: Path) -> Artefacts:
    """Add the conversation that a sample's folder of version 1 or 2 holds, if it is one."""
    path = folder / _MESSAGES
    try:
        messages = msgspec.json.decode(path.read_bytes().decode(errors="replace")) if path.exists() else []
        # This only checks the shapes, on which reports rely.
        msgspec.convert(messages, list[_OldUser | _OldAssistant | _OldToolResult])
        path = folder / _DETAILS
        details = msgspec.json.decode(path.read_bytes(), type=Artefacts) if path.exists() else Artefacts()
    except OSError as error:
        raise RunFolderError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise RunFolderError(f"{path} is damaged: {error}.") from None
    details = evolve(details, messages=messages, diff=artefacts.diff, check_output=artefacts.check_output)
    return evolve(details, conversations=[_as_entries(details)] if messages else [])


def _as_entries(artefacts: Artefacts) -> list[dict[str, Any]]:
    """A conversation in Pi's own form, as far as it was kept."""
    preamble, folder = re.split(r"(?:\n\n(?=<cwd>\n)|\Z)", artefacts.system_prompt or "", maxsplit=1)
    sections = {"preamble": preamble, "cwd": folder}
    messages: list[dict[str, Any]] = [{"role": "system", "sections": sections, "toolsAdded": artefacts.tools}]
    for old in artefacts.messages:
        if old["role"] == "assistant":
            blocks = [
                each | {"type": "toolCall"} if each["type"] == "tool_call" else each
                for each in old["content"]
            ]
            messages.append(old | {"content": blocks, "stopReason": old.get("stop_reason")})
        elif old["role"] == "tool_result":
            names = {
                "toolCallId": old["tool_call_id"],
                "toolName": old["tool_name"],
                "isError": old["is_error"],
            }
            messages.append({"role": "toolResult", "content": old["content"], **names})
        else:
            messages.append(old)
    return [{"type": "message", "message": message} for message in messages]


def keep_conversation(folder: Path, artefacts: Artefacts) -> None:
    """Store a conversation of version 2 that has no log, in the form in which it came."""
    details = {name: getattr(artefacts, name) for name in ("system_prompt", "tools", "turns", "compacted")}
    write_durably(folder / _MESSAGES, to_json(artefacts.messages))
    write_durably(folder / _DETAILS, to_json(details))


def _spelling(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


class _OldBlock(msgspec.Struct, tag_field="type"):
    pass


class _OldText(_OldBlock, tag="text"):
    text: str


class _OldThinking(_OldBlock, tag="thinking"):
    thinking: str


class _OldToolCall(_OldBlock, tag="tool_call"):
    id: str
    name: str
    arguments: Any


class _OldMessage(msgspec.Struct, tag_field="role"):
    pass


class _OldUser(_OldMessage, tag="user"):
    content: str


class _OldAssistant(_OldMessage, tag="assistant"):
    content: list[_OldText | _OldThinking | _OldToolCall]


class _OldToolResult(_OldMessage, tag="tool_result"):
    tool_call_id: str
    tool_name: str
    content: str
    is_error: bool
