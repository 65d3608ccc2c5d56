"""Files that must stay on one side of a split: identical ones, and those of one patient or scene."""

from collections import defaultdict
from collections.abc import Sequence

from lit_aug.core.errors import DataError
from lit_aug.datasets.listing.classes import spelling_key
from lit_aug.datasets.listing.splits import Entry, Problems, Splits


def group_key(group: str) -> str:
    """Spellings such as "P7" and "p7", or "07" and "7.0", are one group: joining two cannot leak, and parting can."""
    return spelling_key(group)


def bundles(entries: Sequence[Entry], contents: dict[str, int]) -> list[list[Entry]]:
    """The entries, in lists that cannot be parted. Two groups with a copy of one file are one list."""
    parents: dict[int | str, int | str] = {}

    def top(node: int | str) -> int | str:
        while (parent := parents.get(node, node)) != node:
            parents[node] = parents.get(parent, parent)
            node = parents[node]
        return node

    for entry in entries:
        if entry.group is not None:
            parents[top(contents[entry.path])] = top(group_key(entry.group))
    found = defaultdict(list)
    for entry in entries:
        found[top(contents[entry.path])].append(entry)
    return list(found.values())


def check_groups(splits: Splits, place: object, problems: Problems) -> None:
    """No group of training may be in the user's own validation or test split."""
    trained = {group_key(entry.group): entry for entry in splits.get("train", []) if entry.group is not None}
    for split in ("val", "test") if trained else ():
        for entry in splits.get(split, []):
            if entry.group is None and entry.label:
                message = f"the training files of {place} have groups, but {entry.path} in the {split} split has none"
                problems.add(DataError(f"{message}; list all files with their groups in one manifest"), split)
            elif entry.group is not None and (other := trained.get(group_key(entry.group))):
                message = f"the group {entry.group!r} of {place} is in both train ({other.path}) and {split}"
                problems.add(DataError(f"{message} ({entry.path}); keep each group in one split"), split, "train")
