"""One piece of work for a pool."""

import os
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Generic, TypeVar, Unpack, overload

import attrs

from . import _checks as check
from ._events import ResponseEvent
from ._images import Block, ImageSource, load_images
from ._option import Option, with_options
from ._options import Overrides
from ._schema import Shape, shape_of
from ._settings import checked

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@attrs.frozen
class Prompt:
    """A checked message, with the shape that its answer must have."""

    text: str | None
    """`None` continues the conversation as it stands."""
    images: list[Block]
    output: Shape | None
    is_command: bool = False

    @classmethod
    def of(cls, text: object, images: Sequence[Block], output: object = None) -> "Prompt":
        return cls(check.words("the prompt (msg)", text), list(images), _shape(output))

    @classmethod
    def continuation(cls, output: object = None) -> "Prompt":
        return cls(None, [], _shape(output))

    @classmethod
    def command(cls, line: object) -> "Prompt":
        text = check.words("command", line).strip()
        if not text.startswith("/"):
            raise ValueError('a command must start with a slash, as in "/review src"; send takes plain text')
        return cls(text, [], None, is_command=True)


def _shape(output: object) -> Shape | None:
    return None if output is None else shape_of("output", output)


Images = Annotated[
    Sequence[ImageSource] | None,
    Option(
        "PNG, JPEG, GIF or WebP images that go with the prompt, as paths or bytes.",
        check=lambda _, images: load_images(images),
        empty=(),
    ),
]


class TaskOptions(Overrides, total=False):
    """The keyword arguments of `Task`."""

    id: Annotated[str | int | None, Option("The task's name in its result. The default is a random one.")]
    images: Images
    on_event: Annotated[
        Callable[[Any, ResponseEvent], object] | None,
        Option("Called with `(task, event)` for each event, in place of the pool's."),
    ]


@with_options(TaskOptions, defaults=False)
@attrs.frozen(init=False, eq=False)
class Task(Generic[T_co]):
    """A prompt for a pool to run in a fresh session.

    Args:
        prompt: What the agent should do. Without one, the conversation of `resume` goes on from where it
            ended, as with `PiSession.continue_run`.
        output: The type that the answer must have, such as a dataclass, `list[str]` or `bool`, or a JSON
            Schema dict.
        **options: `provider`, `model` and the options of `PiSession`. They replace the pool's, except that
            `limits` and `env` merge field by field, and the hooks on tools of both run, the pool's first.

    Raises:
        TypeError: An option is unknown or has the wrong type.
        ValueError: An option cannot be used.
    """

    prompt: str
    id: str | int
    _prompt: Prompt = attrs.field(repr=False, alias="checked_prompt")
    _on_event: Callable[..., object] | None = attrs.field(repr=False)
    _options: dict[str, Any] = attrs.field(repr=False)
    _has_id: bool = attrs.field(repr=False)

    @overload
    def __init__(
        self: "Task[T]", prompt: str | None = None, *, output: type[T], **options: Unpack[TaskOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: "Task[Any]",
        prompt: str | None = None,
        *,
        output: Mapping[str, Any] | None = None,
        **options: Unpack[TaskOptions],
    ) -> None: ...
    def __init__(self, prompt: str | None = None, *, output: object = None, **options: Any) -> None:
        given = checked(options, TaskOptions)
        given_id, images = given.pop("id", None), given.pop("images", ())
        if prompt is None and (images or given.get("resume") is None):
            raise TypeError("a task needs a prompt, unless it has resume and no images")
        self.__attrs_init__(
            prompt or "",
            os.urandom(6).hex() if given_id is None else given_id,
            Prompt.continuation(output) if prompt is None else Prompt.of(prompt, images, output),
            given.pop("on_event", None),
            given,
            given_id is not None,
        )


OnEvent = Callable[[Task[Any], ResponseEvent], object]
"""A function that is told each event of a task."""


def as_task(task: "str | Task[Any]") -> "Task[Any]":
    if not isinstance(task, str | Task):
        raise TypeError(f"a task must be a Task or a str, not {type(task).__name__}")
    return Task(task) if isinstance(task, str) else task


def check_tasks(tasks: T) -> T:
    if isinstance(tasks, str | bytes | Mapping) or not isinstance(tasks, Iterable | AsyncIterable):
        raise TypeError(f"tasks must be a list or another iterable of tasks, not {type(tasks).__name__}")
    return tasks
