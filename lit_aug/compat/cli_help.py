"""Shortens jsonargparse's help, which lists every loaded subclass of each argument's type."""

import argparse
import re
from typing import Any

from jsonargparse import DefaultHelpFormatter

_MOST_SUBCLASSES = 4
_LONGEST_TYPE = 60


class BriefHelp(DefaultHelpFormatter):
    def __init__(self, prog: str, **options: Any) -> None:
        super().__init__(prog, **{"max_help_position": 8, **options})

    def _format_usage(self, usage: Any, actions: Any, *args: Any, **kwargs: Any) -> str:
        """The options follow anyway."""
        positional = [each for each in actions if not each.option_strings]
        return f"{super()._format_usage(usage, positional, *args, **kwargs).rstrip()} [options]\n\n"

    def _format_action(self, action: argparse.Action) -> str:
        """`--data.help` stands for the like option of every nested class."""
        is_nested_help = action.dest.endswith(".help") and action.dest.count(".") > 1
        return "" if is_nested_help else super()._format_action(action)

    def _format_action_invocation(self, action: argparse.Action) -> str:
        if not action.option_strings or action.dest.endswith(".help"):
            return super()._format_action_invocation(action)
        return ", ".join(each for each in action.option_strings if ":" not in each)  # as in --data:keep

    def _expand_help(self, action: argparse.Action) -> str:
        def few(found: re.Match[str]) -> str:
            return found[0] if found[0].count(",") <= _MOST_SUBCLASSES else ""

        def short(found: re.Match[str]) -> str:
            return found[0] if len(found[1]) <= _LONGEST_TYPE else ""

        text = re.sub(r", known subclasses: [^)]*", few, super()._expand_help(action))
        return re.sub(r"type: (.*), (?=default: )", short, text)


def with_brief_help(parser_class: type) -> Any:
    """The help of a class comes from a new parser of this type, which is given no formatter."""

    class Parser(parser_class):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **{"formatter_class": BriefHelp, "prog": "lit-aug", **kwargs})

    return Parser
