"""Folds and groups on made-up listings, against scikit-learn."""

import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from lit_aug.datasets.listing.division import Division
from lit_aug.datasets.listing.multilabel import MultiLabel
from lit_aug.datasets.listing.splits import Entry


def made_up(seed):
    """Groups of very different sizes, each of one class or mostly so."""
    draw = np.random.default_rng(seed)
    classes, count = draw.integers(2, 6), draw.integers(25, 70)
    groups = np.repeat(np.arange(count), draw.geometric(1 / 8, count))
    weights = draw.dirichlet([4] * classes)
    usual = np.r_[np.arange(classes).repeat(3), draw.choice(classes, count, p=weights)][groups]
    is_other = draw.random(len(groups)) < seed % 3 * 0.3
    return np.where(is_other, draw.choice(classes, len(groups), p=weights), usual), groups


def held(labels, groups=None, fraction=0.2, fold=None, contents=None):
    groups = [None] * len(labels) if groups is None else map(str, groups)
    labels = [each if isinstance(each, MultiLabel) else str(each) for each in labels]
    entries = [Entry(f"{place}.png", *each) for place, each in enumerate(zip(labels, groups, strict=True))]
    marks = {entry.path: mark for entry, mark in zip(entries, contents or range(len(entries)), strict=True)}
    paths = Division("here", entries, marks, fraction, fold).held_out(None, True, False)
    return np.array(sorted(int(path.removesuffix(".png")) for path in paths))


def folds_of(labels, groups=None, count=5, **options):
    folds = [held(labels, groups, fold=[fold, count], **options) for fold in range(count)]
    assert sorted(np.concatenate(folds)) == list(range(len(labels)))
    assert all(map(len, folds))
    return folds


def shares(labels, rows):
    return np.bincount(labels[rows], minlength=labels.max() + 1) / np.bincount(labels)


def imbalance(labels, folds):
    """What StratifiedGroupKFold lowers."""
    return np.std([shares(labels, rows) for rows in folds], axis=0).mean()


def test_folds_of_groups_are_as_balanced_as_scikit_learns():
    ours, theirs = [], []
    for labels, groups in map(made_up, range(12)):
        folds = folds_of(labels, groups)
        assert sum(len(set(groups[rows])) for rows in folds) == len(set(groups))
        ours.append(imbalance(labels, folds))
        theirs.append(imbalance(labels, [rows for _, rows in StratifiedGroupKFold(5).split(labels, labels, groups)]))
    assert (np.array(ours) <= np.array(theirs) + 0.002).all()
    assert np.mean(ours) <= np.mean(theirs)


@pytest.mark.parametrize("seed", range(6))
def test_folds_of_single_files_are_as_even_as_scikit_learns(seed):
    labels, _ = made_up(seed)
    ours, theirs = folds_of(labels), [rows for _, rows in StratifiedKFold(5).split(labels, labels)]
    assert imbalance(labels, ours) == pytest.approx(imbalance(labels, theirs))
    assert np.ptp(list(map(len, ours))) <= 1


def test_a_share_of_groups_is_near_the_fraction_in_every_class():
    ours, theirs = [], []
    for labels, groups in map(made_up, range(12)):
        rows = held(labels, groups)
        assert np.isin(groups, groups[rows]).sum() == len(rows)
        assert 0 < shares(labels, rows).min() <= shares(labels, rows).max() < 1
        ours.append(abs(shares(labels, rows) - 0.2).mean())
        splits = StratifiedGroupKFold(5).split(labels, labels, groups)
        theirs.append(np.mean([abs(shares(labels, rows) - 0.2).mean() for _, rows in splits]))
    assert np.mean(ours) <= np.mean(theirs)


def test_a_share_does_not_prefer_small_or_large_groups():
    ratios = []
    for labels, groups in map(made_up, range(24)):
        ratios.append(len(set(groups[held(labels, groups)])) / len(set(groups)))
    assert np.mean(ratios) == pytest.approx(0.2, abs=0.04)


def test_copies_join_their_groups():
    groups, contents = np.arange(24) // 2, list(range(24))
    contents[2], contents[4], contents[23] = 1, 3, 5  # a chain through the groups 0, 1, 2 and 11
    chain = {0, 1, 2, 3, 4, 5, 22, 23}
    sides = [*folds_of([0, 1] * 12, groups, 3, contents=contents), held([0, 1] * 12, groups, 0.4, contents=contents)]
    assert all(chain <= set(rows) or chain.isdisjoint(rows) for rows in sides)


def test_a_class_keeps_a_training_image_wherever_it_can():
    labels, groups = np.array([0] * 20 + [1] * 4 + [2] * 2), np.array([*range(20), 20, 20, 20, 20, 0, 1])
    assert shares(labels, held(labels, groups, 0.5))[1:].tolist() == [0, 0.5]
    with pytest.warns(UserWarning, match="holds out every image of these classes: 1$"):
        assert max(shares(labels, rows)[2] for rows in folds_of(labels, groups)) == 0.5


@pytest.mark.parametrize("has_groups", [False, True])
def test_each_of_several_labels_is_spread(has_groups):
    flags = np.random.default_rng(0).random((300, 4)) < (0.5, 0.2, 0.1, 0.04)
    labels = [MultiLabel(map(str, np.flatnonzero(row))) for row in flags]
    groups = np.arange(300) // 3 if has_groups else None
    for rows in [*folds_of(labels, groups), held(labels, groups)]:
        assert abs(flags[rows].sum(0) - flags.sum(0) / 5).max() <= 1.5
        assert abs(len(rows) - 60) <= 3
