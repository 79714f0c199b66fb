"""Draws of random numbers."""

from __future__ import annotations

from ..stage import Model

OUTSIDE_METHODS: dict[type, dict[str, Model]] = {}
