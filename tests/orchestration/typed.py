"""Never run: `mypy --strict` checks here that `result.output` has the requested type in every API."""

from dataclasses import dataclass
from typing import Any, assert_type

from pi_bridge import AsyncPool, AsyncSession, PiPool, PiSession, Task


@dataclass
class Review:
    findings: list[str]


def blocking(session: PiSession, pool: PiPool) -> None:
    task = Task("Review", output=Review)
    assert_type(session.run("Review", output=Review).output, Review)
    assert_type(session.run("Review", output={"type": "object"}).output, Any)
    assert_type(pool.run(task).output, Review)
    assert_type(pool.submit(task).result().output, Review)
    for result in pool.map(Task(path, id=path, output=Review) for path in "ab"):
        assert_type(result.output, Review)


async def awaited(session: AsyncSession, pool: AsyncPool) -> None:
    task = Task("Review", output=Review)
    assert_type((await session.run("Review", output=Review)).output, Review)
    assert_type((await pool.run(task)).output, Review)
    async with pool.map([task]) as results:
        async for result in results:
            assert_type(result.output, Review)
