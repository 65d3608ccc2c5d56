"""Which training files are held out: a fraction or a fold, and never what a model has trained on."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lit_aug.core.errors import DataError
from lit_aug.datasets.listing import holdout
from lit_aug.datasets.listing.balance import ALL, Counts, Deal
from lit_aug.datasets.listing.groups import bundles
from lit_aug.datasets.listing.multilabel import MultiLabel, names_in
from lit_aug.datasets.listing.splits import Entry, listed, warn_left_out


class Division(NamedTuple):
    """The training files of a set, and what is to be held out of them."""

    place: object  # for messages
    entries: list[Entry]
    contents: dict[str, int]
    fraction: float
    fold: list[int] | None  # its number, and the number of folds

    def held_out(self, earlier: holdout.Split | None, is_same_root: bool, is_new_fit: bool) -> set[str]:
        """The paths. The model's `earlier` split holds wherever the same is asked for again."""
        trained, held = holdout.sides(earlier, self.contents, is_same_root)
        if self._has_groups:
            was_held = held
            trained, held = holdout.with_groups(earlier, bundles(self.entries, self.contents), trained, held)
            if held:  # else nothing may be left, and an error says so
                warn_left_out(sorted(was_held - held), "held out, though the model has trained on their groups")
        is_as_before = earlier is not None and earlier["fraction"] == self.fraction
        if earlier is not None and self.fold is not None:
            is_as_before = earlier.get("fold") == self.fold
        if is_as_before and trained and held and (self.fold or not is_new_fit):
            return held
        if self.fold is not None:
            return self._of_fold(self.fold[0], self.fold[1], trained)
        held = self._share(trained, held)
        wanted = len(self._share((), ())) if trained else 0
        is_short = len(held) < min(1, wanted)
        if not is_as_before and self._has_groups:  # whole groups only come near the fraction
            is_short |= len(self.entries) - len(trained) < min(wanted, round(self.fraction * len(self.entries)))
        elif not is_as_before:
            is_short = len(held) < wanted
        if is_short:
            raise DataError(
                f"{self.fraction:.0%} of {self.place} cannot be held out for validation, since the model has trained "
                f"on {len(trained)} of its files, or {'on their groups' if self._has_groups else 'may have'}. Put "
                "other files into a val split, or pass the val_fraction of training, or 0"
            )
        if not held and self._has_groups:
            raise DataError(
                f"no group of {self.place} can be held out, since each has all the images of a class, or there is "
                "only one; add groups, or pass val_fraction=0"
            )
        return held

    @property
    def _has_groups(self) -> bool:
        return any(entry.group is not None for entry in self.entries)

    def _share(self, trained: Collection[str], held: Collection[str]) -> set[str]:
        if not self._has_groups:
            return holdout.held_out(self.entries, self.fraction, self.contents, trained, held)
        # Not the largest first, which would leave only small groups to validate on.
        own = sorted(bundles(self.entries, self.contents), key=_hash_of)
        fixed = {place: 0 for place, bundle in enumerate(own) if bundle[0].path in trained}
        preferred = {place: 1 for place, bundle in enumerate(own) if bundle[0].path in held}
        sides = self._deal(own, [None, self.fraction]).sides(fixed, preferred)
        return {entry.path for bundle, side in zip(own, sides, strict=True) if side for entry in bundle}

    def _of_fold(self, fold: int, folds: int, trained: set[str]) -> set[str]:
        own = bundles(self.entries, self.contents)
        if len(own) < folds:
            kind = "separate groups" if self._has_groups else "different files"
            raise DataError(f"folds is {folds}, but {self.place} has only {len(own)} {kind} to train on")
        totals = Counter(name for entry in self.entries for name in names_in(entry.label))

        def order(bundle: list[Entry]) -> tuple:
            rarest = min(((totals[name], name) for entry in bundle for name in names_in(entry.label)), default=None)
            return -len(bundle), rarest is None, rarest, _hash_of(bundle)

        own.sort(key=order)
        sides = self._deal(own, [1 / folds] * folds).sides({}, {})
        held = [entry for bundle, side in zip(own, sides, strict=True) if side == fold for entry in bundle]
        if known := sum(entry.path in trained for entry in held):
            groups = ", or on their groups" if self._has_groups else ""
            raise DataError(
                f"fold {fold} of {folds} cannot be validated on, since the model has trained on {known} of its "
                f"{len(held)} files{groups}. Train a new model for each fold"
            )
        taken = Counter(name for entry in held for name in names_in(entry.label))
        if lacking := sorted(name for name in taken if taken[name] == totals[name]):
            warnings.warn(f"Fold {fold} holds out every image of these classes: {listed(lacking)}", stacklevel=2)
        return {entry.path for entry in held}

    def _deal(self, own: list[list[Entry]], shares: Sequence[float | None]) -> Deal:
        names = sorted({name for entry in self.entries for name in names_in(entry.label)})
        numbers = {name: number for number, name in enumerate(names, ALL + 1)}

        def counts(bundle: list[Entry]) -> Counts:
            classes = Counter(numbers[name] for entry in bundle for name in names_in(entry.label))
            return (ALL, len(bundle)), *sorted(classes.items())

        # With several labels, one image of each rare class could add up to most of the set.
        has_several = any(isinstance(entry.label, MultiLabel) for entry in self.entries)
        return Deal(list(map(counts, own)), shares, {ALL} if has_several else {ALL, *numbers.values()})


def _hash_of(bundle: list[Entry]) -> bytes:
    return min(holdout.name_hash(entry.path) for entry in bundle)
