"""Runs the command, and turns a user's mistake into a short message."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_aug.cli.overview import overview


def main(args: Sequence[str] | None = None) -> None:
    """`lit-aug`. Set `LIT_AUG_DEBUG=1` to see the traceback of a reported error."""
    args = sys.argv[1:] if args is None else list(args)
    if not args or args[0] in ("-h", "--help"):
        print(overview())
        raise SystemExit(0)
    # Only now, since they import torch and Lightning.
    from lit_aug.cli.command import run
    from lit_aug.cli.messages import message_for
    from lit_aug.compat.resumer import fail_on_sigterm

    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # a class_path may name a module beside the config, as with `python -m`
    debug, usual_format = os.environ.get("LIT_AUG_DEBUG"), warnings.formatwarning
    warnings.formatwarning = usual_format if debug else _brief_warning
    try:
        with warnings.catch_warnings():
            run(args)
    except SystemExit as error:
        fail_on_sigterm(error)
        raise
    except Exception as error:
        message = message_for(error)
        if message is None or debug:
            raise
        print(f"lit-aug: error: {message}", file=sys.stderr)
        raise SystemExit(2) from None
    finally:
        warnings.formatwarning = usual_format


def _brief_warning(message: Warning | str, *where: Any, **more: Any) -> str:
    return f"lit-aug: warning: {message}\n"
