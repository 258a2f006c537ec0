"""Pass rates and their uncertainty. Each task weighs the same, however many samples it has."""

import math
from collections import Counter
from collections.abc import Collection
from statistics import NormalDist, fmean, pvariance
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)
_USUAL_K = (*range(1, 11), 20, 50, 100, 200, 500, 1000)


class Score(NamedTuple):
    """One task's graded samples."""

    passed: int
    samples: int

    @property
    def share(self) -> float:
        return self.passed / self.samples


def pass_rate(scores: Collection[Score]) -> float:
    return fmean(score.share for score in scores)


def interval(scores: Collection[Score]) -> tuple[float, float]:
    """Wilson's 95% interval for the pass rate.

    Samples of one task tend to agree, so they are worth less than as many tasks. The effective size
    is the number of independent trials that would give the variance seen between tasks: at least
    the number of tasks, at most the number of samples.
    """
    rate, tasks = pass_rate(scores), len(scores)
    samples = sum(score.samples for score in scores)
    if rate in (0, 1):  # nothing shows that more samples told us more
        size = float(tasks)
    else:
        variance = pvariance([score.share for score in scores]) / tasks
        size = min(samples, rate * (1 - rate) / variance) if variance else samples
    centre = (size * rate + _Z**2 / 2) / (size + _Z**2)
    half = _Z * math.sqrt(size * rate * (1 - rate) + _Z**2 / 4) / (size + _Z**2)
    return 0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half


def pass_at_k(scores: Collection[Score]) -> dict[int, float]:
    """The unbiased chance that one of k samples passes, for each k that every task has samples for."""
    counts = Counter(scores)
    most = min(score.samples for score in counts)
    return {
        k: math.fsum(
            count * (1 - math.comb(samples - passed, k) / math.comb(samples, k))
            for (passed, samples), count in counts.items()
        )
        / len(scores)
        for k in (*(k for k in _USUAL_K if k < most), most)
    }
