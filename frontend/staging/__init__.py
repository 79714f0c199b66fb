"""Compiles Python's loops over elements, by running their bytecode on symbols ("staging")."""
