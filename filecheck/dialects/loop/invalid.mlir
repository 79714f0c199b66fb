// RUN: REFUSALS

// expected-error@below {{a loop function takes scalars and flat memrefs}}
func.func @main(%t: tensor<4xf32>) attributes {loop.function} {
  func.return
}

// -----

func.func @main(%a: memref<?xf64>, %n: i64) attributes {loop.function} {
  %v = loop.view %a, %n : !loop.view<0, f64>
  // expected-error@below {{a state holds scalars and flat memrefs}}
  %s = loop.state 0 (%v)
  func.return
}

// -----

func.func @main(%n: i64) attributes {loop.function} {
  %s = loop.state 0 ()
  // expected-error@below {{expected operands of types [!loop.state, i1]}}
  loop.check %s, %n reason 0
  func.return
}

// -----

func.func @main(%c: i1) attributes {loop.function} {
  %s = loop.state 0 ()
  %either = arith.select %c, %s, %s : !loop.state
  // expected-error@below {{the state must come straight from a loop.state}}
  loop.leave %either reason 0
  func.return
}

// -----

func.func @main(%n: i64) attributes {loop.function} {
  %s = loop.state 0 ()
  // expected-error@below {{'div' is not one of add, sub, mul}}
  %q = loop.exact div %s, %n, %n reason 0
  func.return
}

// -----

func.func @main(%n: i64) attributes {loop.function} {
  %s = loop.state 0 ()
  // expected-error@below {{expected a flat memref as the result}}
  %m = loop.alloc %s, %n : memref<4xf64>
  func.return
}

// -----

func.func @main(%n: i64) attributes {loop.function} {
  // expected-error@below {{expected two bounds}}
  loop.assume %n within [0]
  func.return
}

// -----

func.func @main(%a: memref<?xf64>, %n: i64) attributes {loop.function} {
  // expected-error@below {{expected operands of types [memref<?xf64>, i64, i64]}}
  %v = loop.view %a, %n : !loop.view<1, f64>
  func.return
}

// -----

func.func @main(%a: memref<?xf64>, %n: i64) attributes {loop.function} {
  %v = loop.view %a, %n : !loop.view<0, f64>
  // expected-error@below {{expected a result of type f64}}
  %x = loop.load %v : f32
  func.return
}

// -----

func.func @main(%a: memref<?xi64>, %n: i64) attributes {loop.function} {
  // expected-error@below {{expected a view that comes straight from a loop.view}}
  loop.store %a, %n
  func.return
}

// -----

func.func @main(%a: memref<?xi64>, %n: i64) attributes {loop.function} {
  %v = loop.view %a, %n, %n, %n : !loop.view<2, i64>
  // expected-error@below {{expected three views of two dimensions, all of f32 or of f64}}
  loop.matmul %v, %v, %v, %n, %n, %n
  func.return
}

// -----

func.func @main(%n: i64) attributes {loop.function} {
  // expected-error@below {{expected a flat memref}}
  %address = loop.keep %n
  func.return
}

// -----

func.func @main(%f: f64) attributes {loop.function} {
  // expected-error@below {{expected an address of type i64}}
  %x = loop.draw %f : f64
  func.return
}

// -----

func.func @main(%n: i64) attributes {loop.function} {
  %s = loop.state 0 ()
  // expected-error@below {{expected a positive weight}}
  %end = loop.strip %s, %n, %n, %n weight 0
  func.return
}

// -----

func.func @main(%n: i64) attributes {loop.function} {
  // expected-error@below {{expected the body to take (i64, i64)}}
  %ok = loop.parallel %n, %n, %n : i1 {
  ^body(%i: i64):
    loop.yield()
  }
  func.return
}

// -----

func.func @main(%n: i64) attributes {loop.function} {
  // expected-error@below {{expected the combiner to take (i64, i64)}}
  %ok, %sum = loop.parallel %n, %n, %n, %n : i1, i64 {
  ^body(%begin: i64, %end: i64):
    loop.yield(%end)
  }
  func.return
}

// -----

func.func @main(%n: i64) attributes {loop.function} {
  // expected-error@below {{loop.draw cannot run on several threads}}
  %ok = loop.parallel %n, %n, %n : i1 {
  ^body(%begin: i64, %end: i64):
    %x = loop.draw %n : f64
    loop.yield()
  }
  func.return
}

// -----

func.func @main() {
  // expected-error@below {{it belongs in a function with the attribute loop.function}}
  %s = loop.state 0 ()
  func.return
}
