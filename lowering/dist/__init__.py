"""Passes that choose a placement for every tensor."""
