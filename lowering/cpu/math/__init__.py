"""Transcendental functions as vector code, within 4 ULP over their whole range."""
