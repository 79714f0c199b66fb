"""Records what `mw.grad` needs for the backward pass, and then that pass."""
