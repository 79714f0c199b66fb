; What generated code is given. thread_pool.py mirrors these structures.

; Where threads wait for a counter: they spin at first, and then sleep on the condition.
%Gate = type {
  i64,        ; 0 threads asleep
  i64,        ; 1 times to yield the CPU before sleeping
  [16 x i64], ; 2 pthread mutex
  [16 x i64]  ; 3 pthread condition
}

%Context = type {
  i64,       ; 0 rank, within the mesh of the function that is running
  ptr,       ; 1 arena
  ptr,       ; 2 addresses of the inputs and outputs
  ptr,       ; 3 values of the symbols
  i64,       ; 4 threads of this rank
  ptr,       ; 5 their pool
  ptr,       ; 6 the abort flag of all ranks, which holds the first failing status and its detail
  ptr,       ; 7 the contexts of all ranks, as an array
  i64,       ; 8 their number
  ptr,       ; 9 signals received, per peer
  ptr,       ; 10 signals waited for, per peer
  [3 x ptr], ; 11 input, output and scratch of the collective in progress
  ptr,       ; 12 the entry point
  %Gate,     ; 13 where this rank waits for signals
  i64,       ; 14 its position among all ranks
  ptr,       ; 15 the position of each rank of the running function's mesh, or null if it is all
  ptr,       ; 16 for each peer, the bytes that this rank has read from it and written to it
  ptr,       ; 17 for an MPI rank, the %World of mpi/ranks.ll
  ptr        ; 18 the %Watch of interrupts.ll, or null if the call cannot be interrupted
}

