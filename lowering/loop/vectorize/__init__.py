"""`loop-vectorize`: runs the trips of a loop side by side, one in each lane of a vector.

The loop may hold branches, checks and other loops. Read in this order:

- `divergence`: which values differ between lanes, and where the lanes part ways;
- `sharing` and `extrema`: the values that the loop carries;
- `plan`: whether it is legal, and what must be checked as it runs;
- `strips`: the vector loop, and the scalar one after it. `results` joins the lanes' results;
- `widen`: the body's branches and loops, by `values`, `accesses` and `code`;
- `steady`: searches and other `scf.while` loops, by `ways`;
- `jam`: register tiling;
- `choice`: the pass, which decides by `costs` and `prices`.
"""
