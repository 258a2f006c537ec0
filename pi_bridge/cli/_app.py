"""Parses the command line, and turns errors into messages and exit statuses."""

import gc
import logging
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

import cyclopts

from pi_bridge import __version__
from pi_bridge.cli._config_file import apply_config_file
from pi_bridge.cli._output import ExitStatus, complain
from pi_bridge.errors import PiError

COMMANDS = {
    "demo": ("_demo", "Watch agents fix small bugs in parallel, with no key."),
    "setup": ("_setup", "Install Node, Pi and their tools ahead of time."),
    "do": ("_do", "Run one agent in a copy of a folder, and print its diff."),
    "models": ("_models", "List Pi's models, with their windows and prices."),
    "run": ("_run", "Run and grade tasks. The same command again resumes."),
    "verify": ("_scoring", "Check tasks against their reference solutions."),
    "score": ("_scoring", "Grade a run's stored work again."),
    "audit": ("_audit", "List the passes that may not have been earned."),
    "report": ("_report", "Summarise runs, or compare them."),
    "view": ("_report", "Serve the report, and follow runs that are going on."),
    "export": ("_report", "Write a run's results for another program."),
    "clean": ("_clean", "Remove what a power cut left behind."),
}
"""The module that has each command's function, and the command's line in `pi-bridge --help`."""


def dispatch(arguments: Sequence[str] | None) -> int:
    if arguments is None:
        with _lasting_imports():
            app = _app(sys.argv[1:])
    else:
        app = _app(arguments)
    _prepare_process()
    try:
        return int(app(arguments, exit_on_error=False, print_error=False))
    except cyclopts.CycloptsError as error:
        complain(f"{error} See pi-bridge {' '.join([*(error.command_chain or ()), '--help'])}.")
        return ExitStatus.WRONG_INPUT
    except ValueError as error:
        complain(str(error))
        return ExitStatus.WRONG_INPUT
    except (PiError, OSError) as error:
        complain(str(error))
        return ExitStatus.UNFINISHED


@contextmanager
def _lasting_imports() -> Iterator[None]:
    """What the command imports lives as long as its process, so no collection needs to look at it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _app(arguments: Sequence[str]) -> cyclopts.App:
    app = cyclopts.App(
        name="pi-bridge",
        help="Run Pi coding agents on a folder or a set of tasks, and report how they did.",
        version=__version__,
        default_parameter=cyclopts.Parameter(negative=()),
        result_action="return_int_as_exit_code_else_zero",
        suppress_keyboard_interrupt=False,
    )
    for position, (name, (module, summary)) in enumerate(COMMANDS.items()):
        if name in arguments[:1]:  # the others are only listed, and not imported
            app.command(getattr(import_module(f"pi_bridge.cli.{module}"), name), config=apply_config_file)
        else:
            app.command(f"pi_bridge.cli.{module}:{name}", name=name, help=summary, sort_key=position)
    return app


def _hang_up(*_: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a closing terminal and its shell each send one
    raise KeyboardInterrupt


def _prepare_process() -> None:
    if threading.current_thread() is threading.main_thread():
        # A job scheduler's SIGTERM gets the same orderly stop as Ctrl-C.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal.SIGHUP, _hang_up)
    # Dask logs a traceback for a lost scheduler, which the run reports in a sentence.
    logging.getLogger("distributed.client").addFilter(lambda record: not record.exc_info)
    reconfigure = getattr(sys.stdout, "reconfigure", None)
    if reconfigure:
        reconfigure(errors="backslashreplace")
