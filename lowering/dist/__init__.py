"""Sharding propagation: from the few placements that a user states, one for every value.

Along each mesh axis an op has a few sharding strategies. A matrix product may split `m`, `n` or
`k`, or be replicated. Where an op takes an operand in another placement than it was given in, the
operand is resharded, and ranks receive bytes. The task is to choose strategies that move few.

Read the modules in this order:

- `nodes`: where choices are made, such as at ops, arguments and a loop's carried values.
- `graph`: the nodes of a function and its callees. `meshes` and `control_flow` serve it.
- `candidates`: follows the stated splits forwards and backwards, to the strategies worth trying.
- `operand_costs`: the cost of bringing an operand to a node, by the resharding that `moves` plans.
- `search`: the cheapest combination of candidates, which `elimination` finds.
- `propagate`: the pass, which writes that choice into the IR.

`align` and `patches` come later, and keep what stencils exchange down to their halos.
"""
