"""NumPy's interface on traced arrays: how each call becomes steps.

Read `tracer` (the array) and its `members`, `dispatch` (record a call, or `fallback` to NumPy) and
`catalog`. `values` and `layouts` serve the lowerings, which have a file for each family, such as
`ufuncs`. `templates` and `elements` make frequent calls quicker.
"""
