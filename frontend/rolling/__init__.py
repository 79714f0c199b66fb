"""Rolls a Python loop over whole arrays into one loop of the trace, which is compiled once.

One trip runs through the usual hooks, with placeholders for what it carries. A branch on one is
explored by running the trip again. Whatever is not modelled abandons the attempt, which leaves no
mark, and the loop is unrolled instead.

Read `roll` for the whole. `body` runs the user's trip, under the `watcher`, into a `trip`. `state`
takes apart what passes between trips, and `knowledge` is what has been learnt of that. `paths`
tries all ways through a trip, and puts their steps into a `graph`. `joining` makes one loop of
them, `plan` lists its steps, and `results` gives Python the variables after it.
"""
