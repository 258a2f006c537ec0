"""The report in a terminal."""

import io
from collections.abc import Iterable, Sequence

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from pi_bridge.batch._reports.figures import BOUNDS, WITHOUT_FLAGGED
from pi_bridge.batch._reports.notebook import text_html
from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._reports.sections import Table, TextLine, sections
from pi_bridge.batch._reports.text import ABSENT, one_line

_LINE_STYLES = {"heading": "bold", "warning": "yellow"}
_FIGURE_STYLES = {"Pass rate": "bold"} | dict.fromkeys(
    [BOUNDS, WITHOUT_FLAGGED, "Infrastructure errors", "Paused", "Still to run", "Mixed settings"], "yellow"
)


def print_report(
    runs: Sequence[Results], console: Console | None = None, *, by: str | Iterable[str] = ()
) -> None:
    """Print the runs' figures side by side, and compare each later run with the first.

    Args:
        runs: What `load_runs` returns.
        console: Where to print. The default is standard output.
        by: Metadata fields to break the scores down by.

    Raises:
        InputError: No result has one of the fields in `by`.
    """
    console = console or Console()
    for section in sections(runs, by):
        if isinstance(section, TextLine):
            indent = "  " if section.kind == "detail" else ""
            console.print(_text(indent + section.text), style=_LINE_STYLES.get(section.kind))
        else:
            console.print(_table(section, runs))


def _table(section: Table, runs: Sequence[Results]) -> rich.table.Table:
    table = rich.table.Table(box=box.SIMPLE_HEAD)
    for heading in (section.corner, *(run.name for run in runs)):
        table.add_column(_text(heading), overflow="fold")
    for label, values in section.rows:
        style = None if section.corner else _FIGURE_STYLES.get(label)
        table.add_row(_text(label), *(_text(value or ABSENT) for value in values), style=style)
    return table


def _text(text: str) -> Text:
    """Wrap text so that it is never read as markup."""
    return Text(one_line(text))


def _for_notebook(run: Results) -> str:
    text = io.StringIO()
    print_report([run], Console(file=text, width=100, force_jupyter=False, color_system=None))
    return text_html(text.getvalue())


# Jupyter looks for this method. It is added here, because reports import results.
Results._repr_html_ = _for_notebook  # type: ignore[attr-defined]
