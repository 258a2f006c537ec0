"""Trajectories in ATIF, the format of the Harbor framework."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from pi_bridge.batch._exports.chat import Json, audit_fields, function_tools, parts_of
from pi_bridge.batch._exports.tokens import ids_of
from pi_bridge.batch._reports.output import write_output
from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._store.folder import safe_name
from pi_bridge.batch._store.jsonl import to_json
from pi_bridge.batch._store.records import Artefacts, Manifest, Record, Turn
from pi_bridge.types import Usage

SCHEMA_VERSION = "ATIF-v1.8"


def export_atif(run: Results, records: Sequence[Record], to: Path) -> list[Path]:
    """Write one file for each sample, in the folder `to`."""
    paths = []
    for record in records:
        atif = _of_sample(record, run.artefacts(record), run._manifests[0])
        paths.append(to / f"{safe_name(record.id, record.sample)}.json")
        write_output(paths[-1], [msgspec.json.format(to_json(atif)), b"\n"])
    return paths


def trajectory(artefacts: Artefacts, usage: Usage, name: str, pi_version: str, model: str) -> Json:
    # ATIF wants at least one step, and a sample can end before its prompt is sent.
    steps = _steps(artefacts) or [{"source": "system", "message": "No messages were recorded."}]
    totals = {f"total_{kind}": value for kind, value in _metrics(usage).items()}
    return {
        "schema_version": SCHEMA_VERSION,
        "session_id": name,
        "agent": {
            "name": "pi",
            "version": pi_version,
            "model_name": model,
            "tool_definitions": function_tools(artefacts) or None,
        },
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": totals | {"total_steps": len(steps)},
    }


def _of_sample(record: Record, artefacts: Artefacts, manifest: Manifest) -> Json:
    name, version = safe_name(record.id, record.sample), str(manifest.versions.get("pi", "unknown"))
    return trajectory(artefacts, record.usage, name, version, manifest.model_name) | {
        "extra": {
            "task_id": record.id,
            "sample": record.sample,
            "passed": record.passed,
            "score": record.score,
            "scores": record.scores,
            "stop_reason": record.stop_reason,
            "compacted": artefacts.compacted,
            "metadata": record.metadata,
            **audit_fields(record),
        },
    }


def _steps(artefacts: Artefacts) -> list[Json]:
    """Turn messages into steps. A tool's result is an observation of the step that made the call."""
    steps: list[Json] = []
    if artefacts.system_prompt:
        steps.append({"source": "system", "message": artefacts.system_prompt})
    callers: dict[str, Json] = {}
    turns = iter(artefacts.turns)
    for message in artefacts.messages:
        if message["role"] == "user":
            steps.append({"source": "user", "message": message["content"]})
        elif message["role"] == "assistant":
            step = _agent_step(message, next(turns, None))
            steps.append(step)
            callers.update((call["tool_call_id"], step) for call in step.get("tool_calls", ()))
        elif message["tool_call_id"] in callers:
            caller = callers[message["tool_call_id"]]
            result = {"source_call_id": message["tool_call_id"], "content": message["content"]}
            caller.setdefault("observation", {"results": []})["results"].append(result)
            if message["is_error"]:
                caller["extra"].setdefault("failed_tool_call_ids", []).append(message["tool_call_id"])
        else:
            steps.append({"source": "system", "message": message["content"]})
    return steps


def _agent_step(message: Json, turn: Turn | None) -> Json:
    text, thinking, calls = parts_of(message)
    step: Json = {"source": "agent", "message": text, "extra": {"stop_reason": message.get("stop_reason")}}
    if thinking:
        step["reasoning_content"] = thinking
    if calls:
        step["tool_calls"] = [
            {"tool_call_id": call["id"], "function_name": call["name"], "arguments": call["arguments"]}
            for call in calls
        ]
    if turn:
        step["timestamp"] = datetime.fromtimestamp(turn.started_at, UTC).isoformat(timespec="milliseconds")
        extra = {"cache_write_tokens": turn.usage.cache_write_tokens, "seconds": turn.seconds}
        ids = ids_of(turn) if turn.completion_token_ids else {}
        step["metrics"] = _metrics(turn.usage) | ids | {"extra": extra}
    return step


def _metrics(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.total_tokens - usage.output_tokens,
        "completion_tokens": usage.output_tokens,
        "cached_tokens": usage.cache_read_tokens,
        "cost_usd": usage.cost,
    }
