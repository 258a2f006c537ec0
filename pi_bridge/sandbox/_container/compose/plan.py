"""A compose file, rewritten so that any number of environments can run it side by side."""

import copy
import posixpath
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from pi_bridge.sandbox._container import arguments, resources
from pi_bridge.sandbox._container.compose import program
from pi_bridge.sandbox._container.compose.copies import MountCopy
from pi_bridge.sandbox._container.compose.project import Project, to_text
from pi_bridge.sandbox._container.compose.refusals import Json, is_inside
from pi_bridge.sandbox._container.engine import Engine, in_thread
from pi_bridge.sandbox._container.images import Image
from pi_bridge.sandbox._container.lifetime import Lifetime
from pi_bridge.sandbox._container.network import variables_for_proxy
from pi_bridge.sandbox._container.record import ContainerRecord, ServiceRecord

# A container that never runs, and through which the volumes for mounted folders are filled.
_FILLER = "pi-bridge-copies"
_DROPPED = ("build", "platform", "develop", "logging", "profiles", "scale", "env_file", "label_file")
_LIMITS = {"memory": "mem_limit", "cpus": "cpus", "pids": "pids_limit"}
# Even an internal network has an address on the engine's machine, unless Docker is told otherwise.
_WITHOUT_HOST = {"com.docker.network.bridge.inhibit_ipv4": "true"}


class ComposePlan:
    def __init__(
        self, project: Project, engine: Engine, images: Mapping[str, Image], name: str, *, kept: bool
    ) -> None:
        self._container = container = project.container
        self._folder, self._engine, self._images, self._name = project.folder, engine, images, name
        self._labels = arguments.labels(kept=kept)
        self._model = model = {"networks": {}, "volumes": {}, **copy.deepcopy(project.model), "name": name}
        self._copies: list[MountCopy] = []
        self._filled: dict[str, str] = {}
        """The volume for each folder that is mounted."""
        services, image = model["services"], images[container.service]
        own = services[container.service]
        for service in services.values():
            if service.get("network_mode") == "bridge":  # which all the engine's containers share
                del service["network_mode"]
                service["networks"] = {"default": None}
                model["networks"].setdefault("default", {})
        self.record = ContainerRecord(
            engine=engine.program,
            name=name,
            image=image.id,
            image_user=own.get("user") or image.user,
            cwd=own.get("working_dir") or image.workdir,
            services={key: self._describe(key, service) for key, service in services.items()},
        )
        self._apply_container(own, image)
        for key, service in services.items():
            self._rewrite(key, service)
        self._add_filler(image)
        self._rewrite_declarations()

    async def create(self, lifetime: Lifetime, file: Path) -> None:
        """Make the containers, and start none. Raises `EngineError`. `file` is written, and holds secrets."""
        file.touch(0o600)
        file.write_text(to_text(self._model), "utf-8")
        words = ["--progress=quiet", f"--file={file}", f"--project-name={self._name}", "create", "--no-build"]
        await lifetime.complete(await in_thread(partial(program.command, self._engine, words)))
        for each in self._copies:
            await in_thread(partial(each.make, self._engine))

    def _describe(self, key: str, service: Json) -> ServiceRecord:
        networks = service.get("networks", {})
        aliases = [alias for joined in networks.values() for alias in (joined or {}).get("aliases", ())]
        names = [key, *aliases, service.get("container_name"), service.get("hostname")]
        after = service.get("depends_on", {})
        return ServiceRecord(
            container=self._name if key == self._container.service else f"{self._name}-{key}",
            workdir=service.get("working_dir") or self._images[key].workdir,
            hostnames=[name for name in names if name],
            after={other: after[other]["condition"] for other in after if other in self._model["services"]},
            faces_out=any(not self._model["networks"][name].get("internal") for name in networks),
        )

    def _apply_container(self, service: Json, image: Image) -> None:
        """Apply the `Container`'s settings to the agent's service, over those of the file."""
        container = self._container
        service["environment"] = {**service.get("environment", {}), **container.variables}
        if not service.get("command"):
            service["command"] = list(arguments.IDLE)
            if not service.get("entrypoint") and not arguments.runs_entrypoint(container, image):
                service["entrypoint"], service["command"] = arguments.IDLE[:1], arguments.IDLE[1:]
        if container.gpus and self._engine.is_podman:
            service["devices"] = [*service.get("devices", ()), *arguments.gpu_devices(container.gpus)]
        elif container.gpus:
            wanted = {"driver": "nvidia", "count": container.gpus, "capabilities": ["gpu"]}
            _inner(service, "deploy", "resources", "reservations")["devices"] = [wanted]

    def _rewrite(self, key: str, service: Json) -> None:
        image, is_own = self._images[key], key == self._container.service
        for dropped in (*_DROPPED, *([] if "ports" in self._container.compose_allow else ["ports"])):
            service.pop(dropped, None)
        alias = service.get("container_name")
        if alias:
            for name, joined in service.get("networks", {}).items():
                service["networks"][name] = {
                    **(joined or {}),
                    "aliases": [*(joined or {}).get("aliases", ()), alias],
                }
        if service.get("restart") == "always":  # or it would come back with the engine, even from a pause
            service["restart"] = "unless-stopped"
        variables = arguments.without_proxies(self._container, self._engine, image)
        if not is_own and self._container._has_allow_list:
            variables |= _named(variables_for_proxy(self.record, self._container.service))
        service.update(
            image=image.id,
            pull_policy="never",
            container_name=self.record.services[key].container,
            labels={**service.get("labels", {}), **self._labels},
            # A name without a value would be filled from this machine.
            environment=variables | _named(service.get("environment", {})),
            stop_signal="SIGKILL",
            stop_grace_period="0s",
        )
        self._limit(service, is_own)
        self._copy_mounts(service)

    def _limit(self, service: Json, is_own: bool) -> None:
        stated = _inner(service, "deploy", "resources").pop("limits", {})
        asked = {name: service.pop(key, None) or stated.get(name) for name, key in _LIMITS.items()}
        memory, cpus = int(asked["memory"] or 0), float(asked["cpus"] or 0)
        if is_own:
            memory, cpus = self._container.memory or memory, self._container.cpus or cpus
        limits = resources.limits(self._engine, memory, cpus)
        if is_own:
            self.record.limits = limits
        settings = {
            "mem_limit": limits.memory,
            "memswap_limit": "swap" in self._engine.limits and limits.memory,
            "cpus": limits.cpus,
            "pids_limit": "pids" in self._engine.limits and (asked["pids"] or resources.MAX_PROCESSES),
        }
        service.update({key: value for key, value in settings.items() if value})

    def _copy_mounts(self, service: Json) -> None:
        """Replace mounts of the compose file's own folder by copies.

        A folder becomes a volume, which services can share. A file goes into the container itself.
        """
        mounts, files = [], list[tuple[Path | bytes, str]]()
        for mount in service.get("volumes", ()):
            if mount["type"] != "bind" or not is_inside(mount["source"], self._folder):
                mounts.append(mount)
            elif Path(mount["source"]).is_file():
                files.append((Path(mount["source"]), mount["target"]))
            else:
                volume = self._filled.setdefault(mount["source"], f"pi-bridge-copy-{len(self._filled)}")
                mounts.append(_volume(volume, mount["target"]) | {"read_only": mount.get("read_only", False)})
        for kind, usual in (("secrets", "/run/secrets"), ("configs", "/")):
            for used in service.pop(kind, ()):
                target = posixpath.join(usual, used.get("target") or used["source"])
                files.append((self._content(self._model[kind][used["source"]]), target))
        service["volumes"] = mounts
        for source, target in files:
            around = [
                each["target"] for each in mounts if target.startswith(f"{each['target'].rstrip('/')}/")
            ]
            self._copies.append(
                MountCopy(source, service["container_name"], max(around, key=len, default="/"), target)
            )

    def _content(self, declared: Json) -> Path | bytes:
        if "file" in declared:
            return Path(declared["file"])
        text: str = declared.get("content") or self._container.compose_variables.get(
            declared.get("environment", ""), ""
        )
        return text.encode()

    def _add_filler(self, image: Image) -> None:
        if not self._filled:
            return
        name = f"{self._name}-{_FILLER}"
        self._model["volumes"] |= {volume: {} for volume in self._filled.values()}
        self._model["services"][_FILLER] = {
            "image": image.id,
            "pull_policy": "never",
            "container_name": name,
            "labels": self._labels,
            "entrypoint": ["true"],
            "network_mode": "none",
            "volumes": [_volume(volume, f"/{volume}") for volume in self._filled.values()],
        }
        # Folders come first, as a file may lie on top of one.
        self._copies[:0] = [
            MountCopy(Path(path), name, f"/{each}", f"/{each}") for path, each in self._filled.items()
        ]

    def _rewrite_declarations(self) -> None:
        model = self._model
        for kind in ("secrets", "configs"):
            model.pop(kind, None)
        for kind in ("volumes", "networks"):
            for declared in (each for each in model[kind].values() if not each.get("external")):
                declared.pop("name", None)  # so that it is named after the project
                declared["labels"] = {**declared.get("labels", {}), **self._labels}
                if kind == "networks" and not arguments.has_usual_network(self._container):
                    declared["internal"] = True
                    if not self._engine.is_podman:
                        declared["driver_opts"] = {**declared.get("driver_opts", {}), **_WITHOUT_HOST}


def _inner(mapping: Json, *keys: str) -> Json:
    for key in keys:
        mapping = mapping.setdefault(key, {})
    return mapping


def _named(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value is not None}


def _volume(name: str, target: str) -> Json:
    """Describe a volume's mount, which hides what the image has there, as a mounted folder does."""
    return {"type": "volume", "source": name, "target": target, "volume": {"nocopy": True}}
