"""The bugs that the demo's agents fix."""

from typing import NamedTuple


class Bug(NamedTuple):
    module: str
    source: str
    test: str
    hidden_test: str
    cause: str
    wrong: str
    right: str


BUGS = (
    Bug(
        module="average",
        source="def average(values):\n    return sum(values) // len(values)\n",
        test="average([1, 2]) == 1.5",
        hidden_test="average([-1, 0]) == -0.5",
        cause="The division rounds down.",
        wrong="//",
        right="/",
    ),
    Bug(
        module="leap_year",
        source="def is_leap(year):\n    return year % 4 == 0 and year % 100 != 0\n",
        test="is_leap(2000)",
        hidden_test="is_leap(2024) and not is_leap(1900)",
        cause="Every fourth century is a leap year after all.",
        wrong="year % 100 != 0",
        right="(year % 100 != 0 or year % 400 == 0)",
    ),
    Bug(
        module="pages",
        source="def page(items, number, size):\n    return items[number * size :][:size]\n",
        test="page('abcde', 1, 2) == 'ab'",
        hidden_test="page('abcde', 3, 2) == 'e'",
        cause="Pages count from 1, and the slice counts from 0.",
        wrong="number * size",
        right="(number - 1) * size",
    ),
    Bug(
        module="versions",
        source="def newest(versions):\n    return max(versions)\n",
        test="newest(['1.9', '1.10']) == '1.10'",
        hidden_test="newest(['10.0', '9.1.2']) == '10.0'",
        cause="The versions are compared as text.",
        wrong="max(versions)",
        right="max(versions, key=lambda version: [int(part) for part in version.split('.')])",
    ),
    Bug(
        module="file_names",
        source="def stem(name):\n    return name.rstrip('.txt')\n",
        test="stem('report.txt') == 'report'",
        hidden_test="stem('next') == 'next'",
        cause="rstrip removes a set of characters, not a suffix.",
        wrong="rstrip",
        right="removesuffix",
    ),
    Bug(
        module="board",
        source="def empty_board(size):\n    return [[0] * size] * size\n",
        test="len(set(map(id, empty_board(3)))) == 3",
        hidden_test="empty_board(2) == [[0, 0], [0, 0]]",
        cause="All rows are the same list.",
        wrong="[[0] * size] * size",
        right="[[0] * size for _ in range(size)]",
    ),
    Bug(
        module="words",
        source="def count_words(text):\n    return len(text.split(' '))\n",
        test="count_words('two  words') == 2",
        hidden_test="count_words('') == 0",
        cause="Splitting at single spaces counts the gaps between them.",
        wrong="split(' ')",
        right="split()",
    ),
    Bug(
        module="unique",
        source="def unique_in_order(items):\n    return sorted(set(items))\n",
        test="unique_in_order([3, 1, 3]) == [3, 1]",
        hidden_test="unique_in_order('banana') == ['b', 'a', 'n']",
        cause="A set forgets the order.",
        wrong="sorted(set(items))",
        right="list(dict.fromkeys(items))",
    ),
)
