"""Deals bundles of files out to the sides of a split, so that each side gets its share of every class."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

Counts = tuple[tuple[int, int], ...]  # of one bundle: each class's number, and how many of its files have it
Change = tuple[int, int]  # a bundle, and the side that it goes to

ALL = 0  # the class that every file has
_WHOLE = 2**40  # a share of 1. Costs are whole numbers, so that every machine makes the same choices.
_MOST_SWAPPED = 64  # small bundles find their place by moves alone


class Deal:
    """Lowers the squared errors of each side's share of each class: greedily, and then by moves and swaps.

    Args:
        bundles: In the order in which they are dealt.
        shares: Each side's share. One that is None takes the rest.
        needed: The classes of which each side with a share should have a file.
    """

    def __init__(self, bundles: Sequence[Counts], shares: Sequence[float | None], needed: set[int]) -> None:
        self._bundles, self._needed = bundles, needed
        self._shares = [None if share is None else round(share * _WHOLE) for share in shares]
        self._totals: Counter[int] = Counter()
        for counts in bundles:
            self._totals.update(dict(counts))
        self._taken: list[Counter[int]] = [Counter() for _ in shares]
        self._sides: dict[int, int] = {}

    def sides(self, fixed: Mapping[int, int], preferred: Mapping[int, int]) -> list[int]:
        """Each bundle's side. The `fixed` ones keep theirs, and the `preferred` ones begin on theirs."""
        self._change(*{**preferred, **fixed}.items())
        for bundle, counts in enumerate(self._bundles):
            if bundle not in self._sides:
                self._change((bundle, self._cheapest(range(len(self._shares)), counts)))
        while sum(map(self._keep_if_better, self._attempts(fixed))):
            pass
        return [self._sides[bundle] for bundle in range(len(self._bundles))]

    def _attempts(self, fixed: Mapping[int, int]) -> Iterator[tuple[Change, ...]]:
        """Of equal bundles on one side, one stands for all."""
        free = (bundle for bundle in range(len(self._bundles)) if bundle not in fixed)
        kinds = list({(self._sides[bundle], self._bundles[bundle]): bundle for bundle in free}.values())
        for bundle in kinds:
            own, counts = self._sides[bundle], self._bundles[bundle]
            others = [side for side in range(len(self._shares)) if side != own]
            yield ((bundle, self._cheapest(others, counts)),)
        for first, second in itertools.combinations(kinds[:_MOST_SWAPPED], 2):
            if self._sides[first] != self._sides[second]:
                yield (first, self._sides[second]), (second, self._sides[first])

    def _cheapest(self, sides: Sequence[int], counts: Counts) -> int:
        return min(sides, key=lambda side: self._added_cost(side, counts, 1))

    def _keep_if_better(self, changes: tuple[Change, ...]) -> bool:
        before = [(bundle, self._sides[bundle]) for bundle, _ in changes]
        is_better = self._change(*changes) < 0
        if not is_better:
            self._change(*before)
        return is_better

    def _change(self, *changes: Change) -> int:
        """Returns by how much the cost rises."""
        rise = 0
        for bundle, new in changes:
            counts = self._bundles[bundle]
            for side, sign in ((self._sides.get(bundle), -1), (new, 1)):
                if side is not None:
                    rise += self._added_cost(side, counts, sign)
                    for name, count in counts:
                        self._taken[side][name] += sign * count
            self._sides[bundle] = new
        return rise

    def _added_cost(self, side: int, counts: Counts, sign: int) -> int:
        if (share := self._shares[side]) is None:
            return 0
        taken = self._taken[side]
        return sum(
            self._cost(share, name, taken[name] + sign * count) - self._cost(share, name, taken[name])
            for name, count in counts
        )

    def _cost(self, share: int, name: int, taken: int) -> int:
        total = self._totals[name]
        if taken == total:  # nothing of it is left to train on, which is worse than any imbalance
            return _WHOLE**3
        if taken == 0 and name in self._needed:
            return _WHOLE**3 // 2 if name == ALL else _WHOLE**2
        return (taken * _WHOLE // total - share) ** 2
