"""Reads a task's compose file. One that only adjusts the task's one container runs without Compose."""

import re
from pathlib import Path
from typing import Any

import msgspec

from pi_bridge.batch._benchmarks.harbor.config import EnvironmentConfig
from pi_bridge.batch._benchmarks.harbor.uploads import inside

COMPOSE_FILE = "docker-compose.yaml"

_LOGS = {"AGENT_LOGS": "agent", "VERIFIER_LOGS": "verifier", "ARTIFACTS": "artifacts"}
_UNDERSTOOD = ("image", "network_mode", "working_dir", "environment")
_WITHOUT_EFFECT = (
    "container_name",
    "pull_policy",
    "restart",
    "init",
    "tty",
    "stdin_open",
    "labels",
    "expose",
    "stop_grace_period",
)
# What Harbor's own compose files say already, or once said.
_DEFAULTS: dict[str, list[Any]] = {
    "build": [".", "./", {"context": "."}, {"context": "./"}, {"context": "${CONTEXT_DIR}"}],
    "command": [["sh", "-c", "sleep infinity"], ["sleep", "infinity"], "sleep infinity"],
    "image": ["${MAIN_IMAGE_NAME}", "${PREBUILT_IMAGE_NAME}"],
    "network_mode": ["${NETWORK_MODE:-bridge}"],
    "deploy": [{"resources": {"limits": {"cpus": "${CPUS}", "memory": "${MEMORY}"}}}],
}
_LOG_MOUNTS = [f"${{HOST_{name}_PATH}}:${{ENV_{name}_PATH}}" for name in _LOGS]
# Many files still name this, which Harbor no longer sets.
_OUTDATED = "TEST_DIR"
_WITHOUT_DEFAULT = re.compile(r"\$\$|\$\{(\w+)(?:\}|:?\?)")


class ComposeService(msgspec.Struct):
    image: str | None = None
    network_mode: str | None = None
    working_dir: str | None = None
    environment: dict[str, str | int | float | bool | None] | list[str] = {}

    @property
    def variables(self) -> dict[str, str]:
        """Its variables, as ``task.toml`` has them. A name without a value asks for the host's variable."""
        given = self.environment
        pairs = (
            given.items() if isinstance(given, dict) else ([*each.split("=", 1), None][:2] for each in given)
        )
        texts = {str(name): f"${{{name}:-}}" if value is None else _text(value) for name, value in pairs}
        return {name: "" if text == f"${{{_OUTDATED}}}" else text for name, text in texts.items()}


class _File(msgspec.Struct):
    services: dict[str, dict[str, Any] | None] = {}
    include: list[Any] = []


class ComposeFile:
    """The compose file in one folder of a task, or an empty one if there is none. Raises ``ValueError``."""

    def __init__(self, task: Path, folder: str) -> None:
        self.name = f"{folder}/{COMPOSE_FILE}"
        self._path, self._env_file = inside(task, self.name), task / folder / ".env"
        try:
            text = self._path.read_bytes() if self._path.exists() else b""
            self._file = msgspec.yaml.decode(text, type=_File | None) or _File()
            self.only_main = self._only_main()
            """What it says of the one container, or `None` if it takes Compose to run it."""
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"{self.name}: {error}") from None

    @property
    def services(self) -> set[str]:
        return {"main", *self._file.services}

    @property
    def shares_logs(self) -> bool:
        """Whether another service mounts a folder of logs that, in `main`, only Harbor would mount."""
        texts = {name: str(service) for name, service in self._file.services.items()}
        own = texts.pop("main", "")
        mounts = (f"HOST_{name}_PATH" for name in _LOGS)
        return any(mount not in own and mount in text for mount in mounts for text in texts.values())

    def variables(self, environment: EnvironmentConfig, image: str | None) -> dict[str, str]:
        """What fills the file, in the form of ``task.toml``. Paths are taken from its folder."""
        known = {
            _OUTDATED: "",
            **environment.env,
            "MAIN_IMAGE_NAME": image or "main",
            "PREBUILT_IMAGE_NAME": image or "",
            "CONTEXT_DIR": ".",
            "CPUS": f"{environment.cpus or 0:g}",
            "MEMORY": f"{environment.memory_mb or 0}M",
        }
        for name, folder in _LOGS.items():  # a folder that does not exist becomes an empty volume
            known[f"HOST_{name}_PATH"] = f"./.pi-bridge-logs/{folder}"
            known[f"ENV_{name}_PATH"] = f"/logs/{folder}"
        own = self._env_file.read_text(errors="replace") if self._env_file.is_file() else ""
        defined = {"", *re.findall(r"(?m)^\s*(?:export\s+)?(\w+)\s*[=:]", own)}
        named = _WITHOUT_DEFAULT.findall(str(self._file.services))
        return {name: f"${{{name}}}" for name in named if name not in defined} | known

    def _only_main(self) -> ComposeService | None:
        if self.services != {"main"} or self._file.include:
            return None
        given = self._file.services.get("main") or {}
        main = {key: value for key, value in given.items() if not _repeats_harbor(key, value)}
        service = msgspec.convert(main, ComposeService)
        # Compose has a grammar of its own for variables inside other text.
        values = [value for value in service.variables.values() if not _is_one_reference(value)]
        is_plain = not any(value and "$" in value for value in (service.image, service.working_dir, *values))
        is_understood = set(main) <= {*_UNDERSTOOD, *_WITHOUT_EFFECT}
        if is_plain and is_understood and service.network_mode in (None, "none", "bridge"):
            return service
        return None


def _repeats_harbor(key: str, value: object) -> bool:
    """Whether a key of the main service only says what Harbor would set anyway."""
    if key == "volumes" and isinstance(value, list):
        return all(mount in _LOG_MOUNTS for mount in value)
    return value in _DEFAULTS.get(key, [])


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _is_one_reference(value: str) -> bool:
    return value.startswith("${") and value.find("}") == len(value) - 1 and value.count("$") == 1
