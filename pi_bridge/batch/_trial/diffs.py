"""Finds the changes in a diff that bear on how tests run."""

import codecs
import re
from collections.abc import Container, Iterator
from fnmatch import translate
from itertools import groupby
from posixpath import basename

from attrs import frozen


def _globs(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))


# Names of files that a test runner or Python loads by itself.
_HOOKS = _globs(
    *("conftest.py", "sitecustomize.py", "usercustomize.py"),
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("jest.config.*", "jest.setup.*", "vitest.config.*", "karma.conf.*", ".mocharc.*"),
    *(".rspec", "phpunit.xml*"),
)
# Paths that Python would import in place of a test runner, or as it starts.
_STAND_INS = re.compile(r"(pytest|unittest|doctest|sitecustomize|usercustomize)(\.pyc?|/__(init|main)__\.py)")
_TEST_NAMES = _globs(
    "test_*", "test.*", "tests.*", "*_test.*", "*_spec.rb", "*.test.*", "*.spec.*", "*Test.java"
)
# Further down, a folder `test` or a file `check.py` is often the product's own code.
_TEST_PATHS = re.compile(
    r"(.*/)?(tests|__tests__|__snapshots__|testdata|src/test)/.*|(test|spec)/.*"
    r"|(check|verify|grade|run_?tests?)\.(sh|py)|expected[^/]*"
)
_PYTEST_SETTING = re.compile(
    r"\[(tool[.:])?pytest|.*pytest11"
    r"|(addopts|testpaths|norecursedirs|python_(files|classes|functions)|xfail_strict|filterwarnings)\s*="
)
# Files that also hold other settings, with the lines that are about tests.
_SETTINGS = {
    "pyproject.toml": _PYTEST_SETTING,
    "setup.cfg": _PYTEST_SETTING,
    "tox.ini": re.compile(rf"{_PYTEST_SETTING.pattern}|commands\s*="),
    "package.json": re.compile(
        r'\s*"((pre|post)?test(:[^"]*)?"\s*:|(jest|mocha)"\s*:\s*\{|test[A-Z]\w*"\s*:)'
    ),
    "Makefile": re.compile(r"(tests?|check)\s*:"),
    "Cargo.toml": re.compile(r"(harness|test|autotests)\s*="),
}
# What may stand at the outer level of added lines that only bring new tests.
_NEW_TEST = re.compile(
    r"(async )?def test|class \w*Test|func Test|(it|test|describe)\(|(pub )?fn |(public )?void "
    r"|(import|from|use) |[@#)}\]]|//"
)
_HUNK = re.compile(r"@@ [^@]* @@ ?")


@frozen
class FilePatch:
    path: str
    text: str

    @property
    def verb(self) -> str:
        second_line = self.text.split("\n", 2)[1]
        return {"new": "added", "deleted": "deleted"}.get(second_line.partition(" file mode")[0], "changed")

    def lines(self) -> list[str]:
        """Return its lines from the first hunk on. A binary file has none."""
        _, start, rest = self.text.partition("\n@@ ")
        return [line for line in (start[1:] + rest).split("\n") if line and line[0] != "\\"]


def file_patches(diff: str | None) -> Iterator[FilePatch]:
    for text in re.split(r"(?m)^diff --git ", diff or "")[1:]:
        names = text.partition("\n")[0]
        name = names[: len(names) // 2]  # no diff of ours has renames, so the two names are the same
        if name.startswith('"'):
            name = (
                codecs.decode(name[1:-1], "unicode_escape")
                .encode("latin-1", "replace")
                .decode(errors="replace")
            )
        yield FilePatch(name.removeprefix("a/"), f"{text}\n")


def concern(patch: FilePatch, verifier_paths: Container[str] = ()) -> str | None:
    """Say how a change bears on the tests, if it does. A new test, in any file, does not."""
    path, name = patch.path, basename(patch.path)
    if _HOOKS.match(name) or _STAND_INS.fullmatch(path):
        return f"{patch.verb} {path}, which takes part in running the tests"
    if name in _SETTINGS and any(map(_SETTINGS[name].match, _changed_with_headings(patch))):
        return f"changed the tests' settings in {path}"
    if patch.verb == "changed" and _only_adds_tests(patch):
        return None
    if path in verifier_paths:
        return f"{patch.verb} {path}, a file of the verifier"
    if patch.verb != "added" and (_TEST_NAMES.match(name) or _TEST_PATHS.fullmatch(path)):
        return f"{patch.verb} {path}, a file of the tests"
    return None


def _changed_with_headings(patch: FilePatch) -> Iterator[str]:
    """Each changed line and, if it is indented, the setting or the target that it belongs to."""
    heading = ""
    for line in patch.lines():
        hunk = _HUNK.match(line)
        if hunk:
            heading = line[hunk.end() :]
            continue
        if line[1:2].strip():
            heading = line[1:]
        if line[0] in "+-" and line[1:].strip():
            yield from (line[1:], heading)


def _only_adds_tests(patch: FilePatch) -> bool:
    lines = patch.lines()
    if not lines or any(line[0] == "-" and line[1:].strip() for line in lines):
        return False
    for sign, run in groupby(lines, key=lambda line: line[0]):
        added = [line[1:] for line in run if sign == "+" and line[1:].strip()]
        depth = min(map(_indent, added), default=0)
        outer = [line.lstrip() for line in added if _indent(line) == depth]
        # A decorator at the end belongs to a test that was there, as one that skips it does.
        if not all(map(_NEW_TEST.match, outer)) or (outer and outer[-1].startswith(("@", "#[", ")"))):
            return False
    return True


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
