"""The `stack` dialect, in which a loop keeps what its gradient needs of each trip."""
