"""The share of the training files that is held out, and the marks by which a later run knows both sides."""

import base64
import hashlib
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_aug.datasets.listing.groups import group_key
from lit_aug.datasets.listing.multilabel import MultiLabel, names_in
from lit_aug.datasets.listing.splits import Entry, Splits
from lit_aug.datasets.parallel import in_threads
from lit_aug.datasets.resources import is_out_of_resources

# The `fraction`, and the marks of the files that were `trained` on and `held` out. Those are always of the files'
# names, and with `by_content` of their contents too. With `had_val`, the data had a val split of its own.
# The marks include those of the files' groups, whose column is headed `group`. A `fold` is its number and their count.
Split = dict[str, Any]

_COMPRESSED = (".jpg", ".jpeg", ".png", ".webp")  # in which the length and the last bytes depend on every pixel
_TAIL = 4096


def content_marks(folder: Path, entries: Sequence[Entry]) -> dict[str, int]:
    """By path: a number that identical files share."""
    paths = [entry.path for entry in entries]
    return dict(
        zip(paths, in_threads(lambda path: _content_mark(folder, path), paths, "Looking for copies"), strict=True)
    )


def by_name(fraction: float, train: Iterable[Entry], val: Iterable[Entry]) -> Split:
    return marked(fraction, {"train": list(train), "val": list(val)}, {}, None)


def marked(
    fraction: float, files: Splits, contents: dict[str, int], earlier: Split | None, had_val: bool = False
) -> Split:
    """What to store. The files that an `earlier` run of the model trained on stay among them."""
    trained, held = (
        {mark for entry in files.get(split, ()) for mark in _marks(entry, contents) if mark}
        for split in ("train", "val")
    )
    earlier = earlier or {}
    trained |= _decoded(earlier.get("trained", ""))
    facts = {"fraction": fraction, "by_content": bool(contents), "had_val": had_val and earlier.get("had_val", True)}
    return facts | {"trained": _encoded(trained), "held": _encoded(held)}


def sides(split: Split | None, contents: dict[str, int], is_same_root: bool) -> tuple[set[str], set[str]]:
    """Which of these files an earlier run trained on, and which it held out."""
    if split is None:
        return set(), set()
    trained, held = _decoded(split["trained"]), _decoded(split["held"])
    found: dict[bool, set[str]] = {False: set(), True: set()}
    for path, content in contents.items():
        # In another folder a name such as 0.png says less than the contents do.
        marks = (content, _name_mark(path)) if is_same_root or not split["by_content"] else (content,)
        if (mark := next((each for each in marks if each in trained or each in held), None)) is not None:
            found[mark not in trained].add(path)
    return found[False], found[True]


def with_groups(
    split: Split | None, bundles: list[list[Entry]], trained: set[str], held: set[str]
) -> tuple[set[str], set[str]]:
    """`sides`, with all the files that cannot be parted from those, or from a group of that run. Training wins."""
    sides: tuple[set[str], set[str]] = set(), set()
    marks = [_decoded((split or {}).get(side, "")) for side in ("trained", "held")]
    for bundle in bundles:
        for side, paths, groups in zip(sides, (trained, held), marks, strict=True):
            if any(entry.path in paths or _group_mark(entry) in groups for entry in bundle):
                side.update(entry.path for entry in bundle)
                break
    return sides


def held_out(
    entries: list[Entry],
    fraction: float,
    contents: dict[str, int],
    trained: Collection[str] = (),
    held: Collection[str] = (),
) -> set[str]:
    """`fraction` of every class: first those that were `held` out before, and never one that was `trained` on.

    Identical files stay together, and a class keeps a training image. The choice hangs on the files alone: it is the
    same for every seed, rank, machine and place of the root.
    """
    copies = defaultdict(list)
    for entry in sorted(entries if fraction else (), key=lambda each: (each.path not in held, name_hash(each.path))):
        copies[contents[entry.path]].append(entry)
    has_several = any(isinstance(entry.label, MultiLabel) for entry in entries)
    members: dict[str | None, list[tuple[list[Entry], Counter]]] = defaultdict(list)  # None is all files
    totals: Counter = Counter()
    for group in copies.values():
        counts = Counter(name for entry in group for name in (*names_in(entry.label), None))
        totals.update(counts)
        if not any(entry.path in trained for entry in group):
            for name in counts:
                members[name].append((group, counts))
    shares = {name: round(fraction * total) for name, total in totals.items()}
    # With several labels, one image of each rare class could add up to most of the set.
    shares |= {name: max(1, share) for name, share in shares.items() if name is None or not has_several}
    if not has_several and len(totals) > 1:
        shares[None] = 0
    chosen: set[str] = set()
    taken: Counter = Counter()
    for name in sorted(members, key=lambda each: (each is None, totals[each], str(each))):
        for is_strict in (True, False):  # at first, no class gets more than its share
            for group, counts in members[name]:
                if taken[name] >= shares[name]:
                    break
                keeps_one = all(taken[each] + count < totals[each] for each, count in counts.items())
                limited = counts if has_several else [name]
                fits = not is_strict or all(taken[each] + counts[each] <= shares[each] for each in limited)
                if keeps_one and fits and group[0].path not in chosen:
                    chosen.update(entry.path for entry in group)
                    taken.update(counts)
    return chosen


def name_hash(path: str) -> bytes:
    name = unicodedata.normalize("NFC", path).encode(errors="surrogateescape")
    return hashlib.blake2b(name, digest_size=8).digest()


def _marks(entry: Entry, contents: dict[str, int]) -> tuple[int | None, ...]:
    return _name_mark(entry.path), contents.get(entry.path), _group_mark(entry)


def _group_mark(entry: Entry) -> int | None:
    """No path has the zero."""
    return None if entry.group is None else int.from_bytes(name_hash(f"\0{group_key(entry.group)}"))


def _name_mark(path: str) -> int:
    """Of the file and its own folder, which stay the same where it moves from split to split."""
    return int.from_bytes(name_hash("/".join(path.split("/")[-2:])))


def _content_mark(folder: Path, path: str) -> int:
    try:
        with (folder / path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(max(0, size - _TAIL) if path.lower().endswith(_COMPRESSED) else 0)
            digest = hashlib.file_digest(file, lambda: hashlib.blake2b(b"%d " % size, digest_size=8)).digest()  # type: ignore[arg-type, return-value, unused-ignore]
    except OSError as error:
        if is_out_of_resources(error):
            raise
        size = 0
    return int.from_bytes(digest if size else name_hash(f"unread {path}"))  # it is reported when a loader reaches it


def _encoded(marks: set[int]) -> str:
    return base64.b64encode(np.array(sorted(marks), "<u8").tobytes()).decode()


def _decoded(text: str) -> set[int]:
    return set(np.frombuffer(base64.b64decode(text), "<u8").tolist())
