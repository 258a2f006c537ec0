"""Grades a patch as SWE-bench does: its script in a fresh container, and its own package on the log."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from pi_bridge import AsyncEnvironment
from pi_bridge.batch._benchmarks.downloads import shows_failed_download
from pi_bridge.batch._errors import SetupFailed
from pi_bridge.batch._task.score import BrokenCheckError, Score
from pi_bridge.batch._task.task import BatchTask, Work

GROUPS = ("FAIL_TO_PASS", "PASS_TO_PASS")
NEEDS_NETWORK = (
    "The tests' output shows a failed connection, so the result may say nothing about the agent. "
    "`pi-bridge verify` shows whether the reference solution passes here."
)
INFRA_FAILURE = "SWE-bench takes this for a failure of the machine ({}), and still counts it as unresolved."

_INFRA = ("infra_failure", "infra_failure_reason")
_OUTPUT_KEPT = 64 * 2**10
_TESTS_START = ">>>>> Start Test Output"
_ACTIVATION = "/etc/pi-bridge-testbed.sh"
# conda takes a while to activate an environment, so that is done once, and what it changed is kept.
_RECORD_ACTIVATION = f"""
declare -A before; for name in $(compgen -e); do before[$name]=${{!name}}; done
if [ -f /opt/miniconda3/bin/activate ]; then . /opt/miniconda3/bin/activate testbed || exit
elif [ -d /opt/miniconda3/envs/testbed/bin ]; then PATH=/opt/miniconda3/envs/testbed/bin:$PATH; fi
{{
  for name in $(compgen -e); do [ "${{before[$name]}}" = "${{!name}}" ] || declare -p "$name"; done
  echo 'unset BASH_ENV'
}} >{_ACTIVATION}
"""


@frozen(kw_only=True, repr=False)
class SweBenchTask(BatchTask):
    instance: dict[str, Any]
    """The columns that the official package reads."""

    checks_apart = True
    checks_with_network = True  # as in the official harness, and some tests need it
    prunes_history = True
    score_margin = 600  # the package takes long to import, and a log may be large

    def environment(self) -> dict[str, Any]:
        return {"env": {"BASH_ENV": _ACTIVATION}}

    async def set_up(self, env: AsyncEnvironment) -> None:
        ran = await env.exec(_RECORD_ACTIVATION, timeout=600)
        if ran.exit_code != 0:
            raise SetupFailed(f"The conda environment testbed cannot be activated: {ran.output[-4000:]}")
        await super().set_up(env)

    async def score(self, work: Work) -> Score:
        spec = await trio.to_thread.run_sync(_test_spec, self.instance)
        await work.env.upload({"/eval.sh": spec.eval_script})
        # The log's markers go to stderr and its results to stdout, so the two must stay in order.
        ran = await work.env.exec("bash /eval.sh >/eval.log 2>&1", timeout=work.time_limit)
        if ran.timed_out:
            tail = await work.env.exec(f"tail -c {_OUTPUT_KEPT // 2} /eval.log", timeout=60, cwd="/")
            output = f"{tail.output}\nThe tests were stopped after {work.time_limit:g} seconds."
            return Score(passed=False, output=output, timed_out=True, details=self._counts({}))
        log = (await work.env.download("/eval.log")).decode(errors="replace")
        if _TESTS_START not in log:
            raise BrokenCheckError(f"The eval_script ended before its tests began.\n{log[-4000:]}".strip())
        report = await trio.to_thread.run_sync(_report, spec, work.diff or "", log)
        status, tests_output = report.get("tests_status", {}), log.partition(_TESTS_START)[2]
        failing = [
            f"{group} failed: {name}" for group in GROUPS for name in status.get(group, {}).get("failure", [])
        ]
        suspect = not report["resolved"] and shows_failed_download(tests_output)
        warnings = [NEEDS_NETWORK] if suspect else []
        if report.get("infra_failure"):
            warnings.append(INFRA_FAILURE.format(report["infra_failure_reason"]))
        return Score(
            passed=bool(report["resolved"]),
            output="\n".join([tests_output[-_OUTPUT_KEPT:], *failing[:100]]),
            exit_code=ran.exit_code,
            details=self._counts(status) | {name: report[name] for name in _INFRA if report.get(name)},
            warnings=warnings,
        )

    def _counts(self, status: Mapping[str, Any]) -> dict[str, Any]:
        """Count each group's passed and failed tests. One that is absent from the log has failed."""
        passed = {group: len(status.get(group, {}).get("success", [])) for group in GROUPS}
        return {
            group: {"passed": passed[group], "failed": len(self.instance[group]) - passed[group]}
            for group in GROUPS
        }


def _test_spec(instance: dict[str, Any]) -> Any:
    try:
        from swebench.harness.utils import make_test_spec  # type: ignore[import-untyped]
    except ImportError as error:
        raise BrokenCheckError(
            f"{error}. Install it on this machine: pip install 'pi-bridge[swebench]'"
        ) from None
    return make_test_spec(instance)


def _report(spec: Any, patch: str, log: str) -> Any:
    from swebench.harness.grading import get_eval_report  # type: ignore[import-untyped]

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "test_output.txt")
        path.write_text(log, errors="replace")  # in the locale's encoding, as the package reads it
        prediction = {"instance_id": spec.instance_id, "model_patch": patch}
        try:
            return get_eval_report(spec, prediction, str(path), True)[spec.instance_id]
        except Exception as error:  # such as the name of a parser that this version lacks
            raise BrokenCheckError(f"The swebench package could not grade the log: {error!r}") from error
