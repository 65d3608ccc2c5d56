"""Modules of compiled loops are imported on first use: numba takes a while, and workers need none of it."""

import functools
import importlib
from typing import Any

compiled: Any = functools.cache(importlib.import_module)
