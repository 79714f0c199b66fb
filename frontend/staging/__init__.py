"""Compiles Python's loops over elements, by running their bytecode on symbols ("staging").

The result is a loop function: see `dialects/loop/ops.py`. Staging has no side effect, and gives up
at whatever it does not model. In reading order:

  program, builder   the instructions that it makes, and what is known of their integers
  values, objects    what stands for each of Python's objects
  stage, machine     what a model may ask for: checks, memory, checkpoints and estimates
  inputs, arguments  the guards on what lies outside, and how that becomes the program's arguments
  scalars/, arrays/  the models of numbers and of NumPy
  forms, slots       one value that stands for several, where paths meet
  joins, control     branches and loops, from jumps
  interpreter        each instruction, by way of `operators`, `attributes`, `iteration`, `lists`,
                     `records`, `tables` and `calls`
  units              stages a whole call, or one loop; `lessons` are kept for the next time
  variants, exits    its machine code, and the Python objects of the state in which that leaves;
                     `stores` changes the objects from outside then
  recipes            how native code makes those objects the next time
  resuming, native   lets Python go on from there, and decides what is worth staging
  shortcut, gates    makes a warm call with no Python frame, and learns where a hook pays
"""
