"""Passes on `trace` ops."""
