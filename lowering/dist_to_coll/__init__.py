"""Partitions a placed function into the one program that every rank runs."""
