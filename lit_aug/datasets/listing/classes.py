"""The order of classes, and the checks of their names, whether those are folders or cells."""

import re
import unicodedata
from collections.abc import Collection

from lit_aug.core.errors import DataError
from lit_aug.datasets.listing.names import folded
from lit_aug.datasets.listing.splits import listed

MISSING_VALUES = ("NaN", "nan", "<NA>", "N/A", "n/a", "NULL")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_WHOLE_NUMBER = re.compile(r"-?\d{1,18}")
_MANY_CLASSES = 20


def in_order(names: Collection[str]) -> list[str]:
    """Sorted, and by value if all are whole numbers."""
    if all(_WHOLE_NUMBER.fullmatch(as_whole_number(name)) for name in names):
        return sorted(names, key=lambda name: (int(as_whole_number(name)), name))
    return sorted(names)


def spelling_key(name: str) -> str:
    """The same for "sea lion" and "Sea_lion.", and for "1", "01" and "1.0"."""
    return re.sub(r"^'?0*(\d+)$", r"\1", folded(as_whole_number(" ".join(name.replace("_", " ").rstrip(".").split()))))


def refuse_misspelt(names: Collection[str], place: object) -> None:
    first: dict[str, str] = {}
    for name in sorted(names):
        if name in MISSING_VALUES:
            raise DataError(f"{place} has the class {name}, which marks a missing value; if not, list it in classes")
        if (other := first.setdefault(spelling_key(name), name)) != name:
            raise DataError(f"{place} has {other!r} and {name!r}; merge them, or list both in classes if they are two")


def refuse_measurements(names: Collection[str], images: float, place: object) -> None:
    """Each value of a continuous target would become a class."""
    numbers = sorted(filter(_NUMBER.fullmatch, names))
    fractions = [each for each in numbers if not _WHOLE_NUMBER.fullmatch(as_whole_number(each))]
    if 2 * len(numbers) > len(names) and (fractions or len(numbers) > max(_MANY_CLASSES, images / 2)):
        raise DataError(
            f"the {len(names)} labels in {place} look like a continuous target ({listed(fractions or numbers, 3)}). If "
            "they are classes, list them in classes; for regression, give AugmentedDataModule a dataset of your own"
        )


def as_whole_number(label: str) -> str:
    """A spreadsheet may save the class 10 as "10.0", "10,00" or "1.00E+01", and 1000 as "1 000"."""
    text = unicodedata.normalize("NFKC", label)
    if re.fullmatch(r"-?[1-9]\d{0,2}( \d{3})+([.,]00?)?", text, re.ASCII):
        text = text.replace(" ", "")
    if re.fullmatch(r"-?(0|[1-9]\d{0,14})([.,]00?)?|-?\d([.,]\d+)?[eE]\+0\d", text, re.ASCII):
        value = float(text.replace(",", "."))
        return str(round(value)) if value.is_integer() else label
    return label
