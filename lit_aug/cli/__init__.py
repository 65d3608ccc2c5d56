"""The `lit-aug` command."""

from lit_aug.cli.entry import main

__all__ = ["main"]
