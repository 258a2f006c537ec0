"""Jobs and processes as POSIX shell text, for the kinds whose inside is reached only through a shell."""

import functools
import re
from importlib import resources

from pi_bridge.sandbox._backend import NO_FOLDER, Context, Job, quote
from pi_bridge.sandbox._processes.marks import VARIABLE
from pi_bridge.types._process import Process

_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@functools.cache
def functions(file: str, package: str = __package__ or "") -> str:
    """A file of shell functions without comments and indentation, as bash reads a pipe one byte at a time."""
    lines = resources.files(package).joinpath(file).read_text().splitlines()
    return "\n".join(line for line in map(str.strip, lines) if line and not line.startswith("#"))


def script_of(job: Job, context: Context, temp: str) -> str:
    """The script that takes the environment's mark and runs the job."""
    return f"{marking(context)}\n{running(job, temp)}"


def marking(context: Context) -> str:
    """The line that gives a shell, and all that it starts, the environment's mark."""
    limit = context.marks.command(context.mark, portable=True)
    return f"{{ {limit}; export {VARIABLE}={context.mark}; }} 2>/dev/null"


def running(job: Job, temp: str) -> str:
    """The lines that run a job, which for a command set its variables and its folder first."""
    if job.cwd is None:
        return job.text
    plain = {name: value for name, value in job.variables.items() if _SHELL_NAME.fullmatch(name)}
    unset = " ".join(name for name, value in plain.items() if value is None)
    exports = " ".join(f"{name}={quote(value)}" for name, value in plain.items() if value is not None)
    # Only `env` can set a name such as "my-setting".
    odd = [quote(f"{name}={value}") for name, value in job.variables.items() if name not in plain and value]
    lines = [
        f"[ -d {quote(temp)} ] || mkdir -p {quote(temp)} 2>/dev/null",
        'shell=${BASH:-$(command -v bash)}; if [ "$shell" ]; then set -- "$shell" --norc',
        'else set -- "$(command -v sh)"; fi',
        f"{{ unset shell {unset}; {exports and f'export {exports}'}\n}} 2>/dev/null",
        f"cd {quote(job.cwd)} 2>/dev/null || {{ echo {NO_FOLDER} >&2; exit 1; }}",
        f'exec {"/usr/bin/env -- " if odd else ""}{" ".join(odd)} "$@" -c {quote(job.text)}',
    ]
    return "\n".join(lines)


def parse_processes(listing: bytes) -> list[Process]:
    """Read what `pb_list` prints."""
    rows = (line.split(" ", 2) for line in listing.decode(errors="replace").split("\n") if line)
    return sorted(Process(int(pid), int(parent), command.strip()) for pid, parent, command in rows)
