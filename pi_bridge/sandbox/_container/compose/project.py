"""A compose file as Compose resolves it, laid over the service that a `Container` describes."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from pi_bridge.errors import ImageError
from pi_bridge.sandbox._container import context
from pi_bridge.sandbox._container.compose import program, refusals
from pi_bridge.sandbox._container.compose.refusals import Json
from pi_bridge.sandbox._container.engine import EngineError
from pi_bridge.sandbox._container.images import ImageOrigin

if TYPE_CHECKING:
    from pi_bridge.sandbox import Container

MAX_BYTES = 2**20
MAX_SERVICES = 100


class RefusedError(ImageError):
    def __init__(self, file: Path, keys: set[str]) -> None:
        self.keys = sorted(keys)
        never = [key for key in self.keys if _is_never_allowed(key)]
        advice = (
            f"pi-bridge does not support {', '.join(never)}."
            if never
            else f"If you trust it with this machine, pass compose_allow={self.keys}."
        )
        super().__init__(f"{file} asks for more than containers of its own: {', '.join(self.keys)}. {advice}")


@attrs.frozen
class Project:
    container: "Container"
    folder: Path
    model: Json = attrs.field(repr=False)

    @classmethod
    def read(cls, container: "Container") -> "Project":
        """Read and check a container's compose file. This blocks.

        Raises `ImageError`, which may be a `RefusedError`, and `SetupError` without Compose.
        """
        file = container.compose
        assert file
        try:
            if file.stat().st_size > MAX_BYTES:
                raise ValueError("it is larger than 1 MiB")
            _refuse(container, file, refusals.before_reading(file.read_bytes(), file.parent))
            model = _resolve(container, file)
            if container.service not in model.get("services", {}):
                raise ValueError(f"it has no service {container.service!r}. Name the agent's with service=.")
            if len(model["services"]) > MAX_SERVICES:
                raise ValueError(f"it has more than {MAX_SERVICES} services")
        except (OSError, ValueError, EngineError) as error:
            raise ImageError(f"Cannot read {file}: {error}") from None
        asked = refusals.after_reading(model, file.parent, container.build)
        _refuse(container, file, asked - {"gpus"} if container.gpus else asked)
        return cls(container, file.parent, model)

    def sources(self) -> dict[str, ImageOrigin]:
        """Where each service's image comes from. One may name the image that another builds."""
        services = self.model["services"]
        builders = {each["image"]: each for each in services.values() if "build" in each and "image" in each}
        return {
            name: self._source(each if "build" in each else builders.get(each["image"], each), name)
            for name, each in services.items()
        }

    def _source(self, service: Json, name: str) -> ImageOrigin:
        platform = service.get("platform") or (
            self.container.platform if name == self.container.service else None
        )
        build = service.get("build")
        if not build:
            return ImageOrigin(service["image"], platform=platform)
        folder = Path(build["context"])
        recipe = folder / build.get("dockerfile", "Dockerfile")
        arguments = [
            f"--build-arg={key}={value}" for key, value in build.get("args", {}).items() if value is not None
        ]
        options = (*arguments, *([f"--target={build['target']}"] if build.get("target") else []))
        return ImageOrigin(
            None, folder, platform, None if recipe == context.recipe(folder) else recipe, options
        )


def to_text(model: Json) -> str:
    """A compose file in which nothing is left to be filled in."""
    return json.dumps(model, ensure_ascii=False).replace("$", "$$")


def _refuse(container: "Container", file: Path, keys: set[str]) -> None:
    refused = {key for key in keys if key not in container.compose_allow or _is_never_allowed(key)}
    if refused:
        raise RefusedError(file, refused)


def _is_never_allowed(key: str) -> bool:
    return key in refusals.NEVER or key.startswith("build.")


def _resolve(container: "Container", file: Path) -> Json:
    folder = file.parent
    with tempfile.TemporaryDirectory(prefix="pi-bridge-compose-") as private:
        base, variables = Path(private, "base.json"), Path(private, "variables")
        base.write_text(to_text({"services": _base(container)}), "utf-8")
        variables.write_text(_as_env_file(container.compose_variables), "utf-8")
        has_own = (folder / ".env").is_file() and refusals.is_inside(".env", folder)
        printed = program.read(
            *("--project-name=project", f"--project-directory={folder}"),
            *([f"--env-file={folder / '.env'}"] if has_own else []),
            *(f"--env-file={variables}", f"--file={base}", f"--file={file}", "config", "--format=json"),
        )
    return dict(json.loads(printed.replace("$$", "$")))


def _base(container: "Container") -> Json:
    if container.build:
        recipe = context.recipe(container.build) or Path("Dockerfile")
        return {container.service: {"build": {"context": str(container.build), "dockerfile": recipe.name}}}
    return {container.service: {"image": container.image}} if container.image else {}


def _as_env_file(variables: Mapping[str, str]) -> str:
    """Write variables as a file. In Compose's environment, a task's names would act on the program."""
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "$": r"\$", "\n": r"\n", "\r": r"\r"})
    return "".join(f'{name}="{value.translate(escapes)}"\n' for name, value in variables.items())
