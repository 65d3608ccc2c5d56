"""The errors a user can cause. The command line prints these without a traceback."""


class LitAugError(Exception):
    """Base of every error that lit_aug raises on purpose."""


class InputError(LitAugError, ValueError):
    """An argument or a batch has a value or a shape that cannot be used."""


class InputTypeError(InputError, TypeError):
    """An argument or a batch has a type or a dtype that cannot be used."""


class DataError(LitAugError, ValueError):
    """A folder, an image file or a checkpoint does not hold what it should."""


class MissingDataError(DataError, FileNotFoundError):
    """A folder or a file does not exist."""


class MissingDependencyError(LitAugError, ImportError):
    """A feature needs a package that cannot be imported."""
