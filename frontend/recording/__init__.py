"""Writes array operations down as steps, and runs them a segment at a time.

A segment is the steps between two graph breaks. A graph break runs what has been recorded, as when
Python needs an array's elements ("materialises" it). Read `traced`, `index_maps` and `segment` for
the data; then `builder` and `recorder`; `memory` for aliases; and `flush` for the break. The
recorder also feeds the `journal`, for replays, and the `tape`, for gradients.
"""
