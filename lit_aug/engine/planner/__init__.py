"""The compiled part of planning. NumPy would take longer to plan a batch than a GPU takes to make it."""

from lit_aug.engine.planner.routing import lay_out, plan_passes

__all__ = ["lay_out", "plan_passes"]
