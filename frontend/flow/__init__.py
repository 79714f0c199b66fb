"""The control flow of a Python function, and pieces of its bytecode that run by themselves.

Read `listing` (the instructions), `graph` (blocks, loops and live variables) and `fragments` (hooks
at loops, and code that starts in the middle). `iterators` tells what is left of a loop's items.
"""
