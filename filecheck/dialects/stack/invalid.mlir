// RUN: REFUSALS

func.func @two_shapes(%x: tensor<4xf32>) -> tensor<5xf32> {
  // expected-error@below {{a stack cannot hold both 4xf32 and 5xf32}}
  %empty = stack.empty
  %full = stack.push %empty, %x
  %rest, %top = stack.pop %full : tensor<5xf32>
  func.return %top : tensor<5xf32>
}

// -----

func.func @returned() -> !stack.stack {
  // expected-error@below {{a stack cannot leave its block through func.return}}
  %empty = stack.empty
  func.return %empty : !stack.stack
}

// -----

func.func @two_families(%c: i1) {
  // expected-error@below {{mixes this stack with one from another stack.empty}}
  %a = stack.empty
  %b = stack.empty
  %either = scf.if %c -> (!stack.stack) {
    scf.yield %a : !stack.stack
  } else {
    scf.yield %b : !stack.stack
  }
  func.return
}

// -----

func.func @no_stack(%x: tensor<4xf32>) {
  // expected-error@below {{expected a stack, found tensor<4xf32>}}
  %full = stack.push %x, %x
  func.return
}

// -----

func.func @into_an_argument(%x: !kernel.buffer<4xf32>) {
  %empty = stack.empty
  // expected-error@below {{arguments and constants are read-only}}
  %rest = stack.pop_into %empty, %x
  func.return
}
