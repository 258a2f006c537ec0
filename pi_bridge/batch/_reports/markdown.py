"""The report as Markdown, for a pull request or a paper."""

import re
from collections.abc import Iterable, Sequence

from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._reports.sections import Table, TextLine, sections
from pi_bridge.batch._reports.text import ABSENT, one_line

_FORMS = {"plain": "{}", "heading": "**{}**", "detail": "- {}", "warning": "> {}"}
# What would open markup, a formula or an emoji, end a cell, or start a list.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|:(?=[\w+-]+:)|^[-+#=](?!$|\d)")
# GitHub makes a link or a mention of these even when they are escaped, but not in code.
_LINKED = re.compile(r"@|://|www\.|#\d|GH-\d", re.IGNORECASE)


def report_markdown(runs: Sequence[Results], *, by: str | Iterable[str] = ()) -> str:
    """Return what `print_report` shows, as GitHub's Markdown.

    Args:
        runs: What `load_runs` returns.
        by: Metadata fields to break the scores down by.

    Returns:
        The figures, and each later run's comparison with the first.

    Raises:
        InputError: No result has one of the fields in `by`.
    """
    text = ""
    for section in sections(runs, by):
        if isinstance(section, TextLine):
            gap = "" if section.kind == "detail" and text.splitlines()[-1].startswith("- ") else "\n"
            text += gap + _FORMS[section.kind].format(_escaped(section.text)) + "\n"
        else:
            text += "\n" + _table(section, runs)
    return text.strip()


def _table(table: Table, runs: Sequence[Results]) -> str:
    rows = [[table.corner, *(run.name for run in runs)]]
    rows += [[label, *(value or ABSENT for value in values)] for label, values in table.rows]
    lines = [" | ".join(_escaped(cell, in_table=True) for cell in row) for row in rows]
    lines.insert(1, " | ".join(["---"] * len(rows[0])))
    return "".join(f"| {line} |\n" for line in lines)


def _escaped(text: str, *, in_table: bool = False) -> str:
    text = one_line(text).strip()
    if not _LINKED.search(re.sub(r"^pass@\d+$", "", text)):
        return _MARKUP.sub(r"\\\g<0>", text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}".replace("|", "\\|" if in_table else "|")
