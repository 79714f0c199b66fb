"""Reverse-mode differentiation of `trace` and `dist` functions."""
