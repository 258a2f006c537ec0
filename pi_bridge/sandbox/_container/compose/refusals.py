"""What a compose file asks for beyond its own containers. Each is named by its key."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

Json = dict[str, Any]

NEVER = frozenset({"provider", "models", "post_start", "pre_start", "pre_stop", "scale", "deploy.replicas"})
"""These would not work even if they were allowed, and nor would an unknown key of `build`."""

# A key that is not listed is refused, so that one which Compose gains later is.
_HARMLESS = frozenset(
    [
        "attach",
        "cap_drop",
        "command",
        "container_name",
        "cpu_count",
        "cpu_percent",
        "cpu_period",
        "cpu_quota",
        "cpu_shares",
        "cpus",
        "depends_on",
        "develop",
        "dns",
        "dns_opt",
        "dns_search",
        "domainname",
        "entrypoint",
        "environment",
        "expose",
        "extra_hosts",
        "group_add",
        "healthcheck",
        "hostname",
        "image",
        "init",
        "labels",
        "links",
        "logging",
        "mac_address",
        "mem_limit",
        "mem_reservation",
        "mem_swappiness",
        "memswap_limit",
        "pids_limit",
        "platform",
        "ports",
        "profiles",
        "pull_policy",
        "read_only",
        "restart",
        "shm_size",
        "stdin_open",
        "stop_grace_period",
        "stop_signal",
        "sysctls",
        "tmpfs",
        "tty",
        "ulimits",
        "user",
        "working_dir",
        "env_file",
        "label_file",
        "build",
        "deploy",
    ]
)
_OF_A_BUILD = ("context", "dockerfile", "args", "target", "labels", "tags", "cache_from", "pull", "no_cache")
_OWN_NAMESPACES = ("none", "bridge", "private", "shareable")
_MOST_NODES = 100_000


def is_inside(path: str | Path, folder: Path) -> bool:
    return Path(os.path.realpath(folder / path)).is_relative_to(os.path.realpath(folder))


def before_reading(text: bytes, folder: Path) -> set[str]:
    """The keys with which Compose would read other files than the folder's. Raises `ValueError`."""
    try:
        # With each node goes the nearest key above it that names files.
        pending: list[tuple[str, Any]] = [("", top) for top in yaml.compose_all(text, yaml.BaseLoader)]
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(str(error)) from None
    refused: set[str] = set()
    for _ in range(_MOST_NODES):  # anchors can carry a key anywhere, so every place is looked at
        if not pending:
            return refused
        under, node = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending += [(under, item) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == "include" or (under, key.value) == ("extends", "file"):
                    refused.add(under or "include")
                is_naming = key.value in ("env_file", "label_file", "extends")
                pending += [("", key), (key.value if is_naming else under, value)]
        elif node.tag.endswith(":binary"):
            raise ValueError("!!binary is not supported")
        elif under.endswith("_file") and not _is_plainly_inside(node.value, folder):
            refused.add(under)
        if len(pending) > _MOST_NODES:
            break
    raise ValueError(f"it has more than {_MOST_NODES:,} values")


def _is_plainly_inside(path: str, folder: Path) -> bool:
    return "$" not in path and not path.startswith("~") and is_inside(path, folder)


def after_reading(model: Json, folder: Path, own_build: Path | None) -> set[str]:
    """Return the refused keys of the resolved file. `own_build` is the folder that the user has named."""
    refused = set()
    for service in model["services"].values():
        asked = {key: value for key, value in service.items() if value and not key.startswith("x-")}
        refused |= {key for key, value in asked.items() if not _is_harmless(key, value, model, folder)}
        refused.update(_of_build(asked.get("build"), folder, own_build))
        refused.update(_of_deploy(asked.get("deploy", {})))
    return refused


def _is_harmless(key: str, value: Any, model: Json, folder: Path) -> bool:
    match key:
        case "network_mode" | "pid" | "ipc" | "cgroup":
            return value in _OWN_NAMESPACES or value.startswith("service:")
        case "volumes_from":
            return not any(each.startswith("container:") for each in value)
        case "security_opt":
            return all(each.startswith("no-new-privileges") for each in value)
        case "scale":
            return bool(value == 1)
        case "networks":
            return all(_is_plain(model["networks"][name], "bridge") for name in value)
        case "volumes":
            return all(_is_own_mount(mount, model, folder) for mount in value)
        case "secrets" | "configs":
            sources = [model[key][each["source"]] for each in value]
            return all(
                not each.get("external") and is_inside(each.get("file", "."), folder) for each in sources
            )
    return key in _HARMLESS


def _is_own_mount(mount: Json, model: Json, folder: Path) -> bool:
    if mount["type"] == "bind":
        return is_inside(mount["source"], folder)
    if mount["type"] == "volume":
        return not mount.get("source") or _is_plain(model["volumes"][mount["source"]], "local")
    return bool(mount["type"] == "tmpfs")


def _is_plain(declared: Mapping[str, Any], driver: str) -> bool:
    """Whether a volume or a network is a new one of the usual kind."""
    is_special = declared.get("external") or declared.get("driver_opts")
    return not is_special and declared.get("driver", driver) == driver


def _of_build(build: Json | None, folder: Path, own: Path | None) -> Iterator[str]:
    if not build:
        return
    yield from (f"build.{key}" for key in build if key not in _OF_A_BUILD and not key.startswith("x-"))
    context = Path(build["context"])
    if not context.is_absolute():
        yield "build.context"  # a repository
        return
    root = context if context == own else folder
    if not (is_inside(context, root) and is_inside(context / build.get("dockerfile", "."), root)):
        yield "build"


def _of_deploy(deploy: Json) -> Iterator[str]:
    if deploy.get("replicas", 1) != 1:
        yield "deploy.replicas"
    for device in deploy.get("resources", {}).get("reservations", {}).get("devices", ()):
        yield "gpus" if "gpu" in device.get("capabilities", ()) else "devices"
