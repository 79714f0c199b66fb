"""The functions, methods and attributes of numbers."""

from __future__ import annotations

from typing import Any

from ..stage import Model

FUNCTIONS: dict[Any, Model] = {}
METHODS: dict[str, Model] = {}
ATTRIBUTES: dict[str, Model] = {}
