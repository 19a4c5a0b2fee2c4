"""Targets, and verdicts on them.

`samples` maps a program's name to its figures in each round. Every figure that is judged is a cost,
so every ratio is fwctl's over the other's, and lower is better.
"""

import dataclasses
import math
import statistics

CONFIDENCE = 0.95
LEAST_ROUNDS = 6  # that can reach it


def series(samples, name, figure):
    return [figures[figure] for figures in samples.get(name, []) if figure in figures]


def divide(top, bottom):
    """An added latency can come out as nothing, or less."""
    return top / bottom if bottom > 0 else math.inf


def interval(values):
    """The sign test's interval for the median, which assumes no distribution.

    Fewer than LEAST_ROUNDS values give their range.
    """
    values, count = sorted(values), len(values)

    def confidence(dropped):
        return 1 - 2 * sum(math.comb(count, below) for below in range(dropped + 1)) / 2 ** count

    dropped = 0
    while confidence(dropped + 1) >= CONFIDENCE:
        dropped += 1
    return values[dropped], values[-1 - dropped]


@dataclasses.dataclass
class Target:
    """Bounds fwctl's `figure`. `label` names its row in the manual.

    The bound is on the ratio to the cheapest of `peers`, or to another figure of the same sample,
    given as over=(its name in the manual, the figure). With neither, it is on the figure itself.
    """

    label: str
    figure: str
    peers: tuple = ()
    _: dataclasses.KW_ONLY
    at_most: float
    unit: str = ""
    over: tuple | None = None

    def judge(self, samples, name):
        """There is no verdict unless every program that it concerns did the work."""
        verdict = {"program": name, "target": self.label, "bound": self.at_most, "unit": self.unit}
        rounds = ours = series(samples, name, self.figure)
        rivals = {peer.name: series(samples, peer.name, self.figure) for peer in self.peers}
        if self.over:
            rivals[self.over[0]] = series(samples, name, self.over[1])
        if not ours or not all(rivals.values()):
            return verdict | {"verdict": "not measured"}

        if rivals:
            best = min(rivals, key=lambda peer: statistics.median(rivals[peer]))
            rounds = list(map(divide, ours, rivals[best]))
            verdict |= {"peer": best, "theirs": statistics.median(rivals[best])}
        low, high = interval(rounds)
        word = ("too few rounds" if rivals and len(rounds) < LEAST_ROUNDS
                else "met" if high <= self.at_most
                else "missed" if low > self.at_most else "within the noise")
        return verdict | {
            "ours": statistics.median(ours), "value": statistics.median(rounds), "low": low,
            "high": high, "least": min(rounds), "most": max(rounds), "rounds": len(rounds),
            "rounds_met": sum(value <= self.at_most for value in rounds), "verdict": word}
