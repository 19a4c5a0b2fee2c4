"""Targets, and verdicts on them. `samples` maps a program's name to its figures in each round."""

import dataclasses
import math
import statistics


def series(samples, name, figure):
    return [figures[figure] for figures in samples.get(name, []) if figure in figures]


def divide(top, bottom):
    """An added latency can come out as nothing, or less."""
    return top / bottom if bottom > 0 else math.inf


@dataclasses.dataclass
class Target:
    """Bounds fwctl's `figure`: by itself, or over that of the best of `peers`.

    With `inverted`, the ratio is the peer's over fwctl's, as in "3 times better".
    """

    label: str
    figure: str
    peers: tuple = ()
    at_least: float | None = None
    at_most: float | None = None
    inverted: bool = False

    def judge(self, samples, name):
        """There is no verdict unless every program that it concerns did the work."""
        bound = f"≥ {self.at_least:g}" if self.at_most is None else f"≤ {self.at_most:g}"
        verdict = {"program": name, "target": self.label, "bound": bound}
        ours = series(samples, name, self.figure)
        rivals = {peer.name: series(samples, peer.name, self.figure) for peer in self.peers}
        if not ours or not all(rivals.values()):
            return verdict | {"verdict": "not measured"}

        value, rounds = statistics.median(ours), ours
        if rivals:
            more_is_better = self.at_least is not None and not self.inverted
            best = (max if more_is_better else min)(
                rivals, key=lambda peer: statistics.median(rivals[peer]))
            value = self._ratio(value, statistics.median(rivals[best]))
            rounds = list(map(self._ratio, ours, rivals[best]))
            verdict["peer"] = best
        return verdict | {"value": value, "least": min(rounds), "most": max(rounds),
                          "rounds_met": sum(map(self._holds, rounds)), "rounds": len(rounds),
                          "verdict": "met" if self._holds(value) else "missed"}

    def _ratio(self, ours, theirs):
        return divide(theirs, ours) if self.inverted else divide(ours, theirs)

    def _holds(self, value):
        return value >= self.at_least if self.at_most is None else value <= self.at_most


def better(label, figure, factor, *peers):
    """For a cost."""
    return Target(f"{label}, times better", figure, peers, at_least=factor, inverted=True)
