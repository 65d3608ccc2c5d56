"""The errors a user can cause. The command line prints these without a traceback."""


class LitAugError(Exception):
    """Base of every error that lit_aug raises on purpose.

    The command line prints these without a traceback. Each subclass is also the built-in error that fits.

    Examples:
        >>> import lit_aug
        >>> try:
        ...     lit_aug.transforms.RandomHorizontalFlip(p=2)
        ... except lit_aug.LitAugError as error:
        ...     print(error)
        p must be between 0 and 1, got 2
    """


class InputError(LitAugError, ValueError):
    """An argument or a batch has a value or a shape that cannot be used. It is a `ValueError`.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomHorizontalFlip()(torch.rand(3, 8, 8))  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        lit_aug.core.errors.InputError: image must have shape (B, C, H, W) ... add the batch axis with image[None]
    """


class InputTypeError(InputError, TypeError):
    """An argument or a batch has a type or a dtype that cannot be used. It is an `InputError` and a `TypeError`.

    Examples:
        >>> import lit_aug.transforms as T
        >>> T.RandomHorizontalFlip(p="half")
        Traceback (most recent call last):
        lit_aug.core.errors.InputTypeError: p must be a number, got 'half'
    """


class DataError(LitAugError, ValueError):
    """A folder or a file does not hold what it should, or cannot be read or written. It is a `ValueError`.

    Examples:
        >>> from pathlib import Path
        >>> import lit_aug.transforms as T
        >>> _ = Path("policy.yaml").write_text("{size: 1, size: 2}")
        >>> T.load_transform("policy.yaml")
        Traceback (most recent call last):
        lit_aug.core.errors.DataError: policy.yaml, line 1: the key 'size' appears twice; merge them
    """


class MissingDataError(DataError, FileNotFoundError):
    """A folder or a file does not exist. It is a `DataError` and a `FileNotFoundError`.

    Examples:
        >>> import lit_aug.transforms as T
        >>> T.load_transform("missing.yaml")
        Traceback (most recent call last):
        lit_aug.core.errors.MissingDataError: missing.yaml does not exist
    """


class MissingDependencyError(LitAugError, ImportError):
    """A feature needs a package that cannot be imported, such as timm or ONNX. It is an `ImportError`.

    Examples:
        >>> import lit_aug
        >>> issubclass(lit_aug.MissingDependencyError, ImportError)
        True
    """
