"""From a user's Python to compiled calls. xDSL is imported only when something compiles.

The public functions are in the files here; begin with `jit` or `lazy`. The folders are layers, and
each imports only from those before it:

  flow        finds the loops of bytecode, and runs pieces of it
  plans       collective plans as Python objects
  gufunc      has numba compile the cores of `mw.vectorize`
  execution   runs a list of steps, interpreted or compiled
  recording   collects steps, and decides when to run them
  numpy       turns each NumPy call into steps
  capture     watches the Python around those calls
  staging     compiles loops over elements, and whole calls that are made of them
  rolling     records a loop over whole arrays once; `loops.py` chooses between the two
  replay      records a jitted call, and later repeats it without its Python
  autodiff    adds the steps of backward passes
  transforms  runs users' passes and executors on the IR
"""
