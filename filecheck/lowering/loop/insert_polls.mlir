// RUN: mw-opt "%s" -p loop-insert-polls | filecheck "%s"

// An innermost loop runs in strips, and an interrupt shows the state at the start of one.
// CHECK-LABEL: @innermost
// CHECK:         scf.while (%[[START:.*]] = %low, %[[SO_FAR:.*]] = %x)
// CHECK-NEXT:      %[[STATE:.*]] = loop.state 0(%[[START]], %[[SO_FAR]])
// CHECK-NEXT:      %[[END:.*]] = loop.strip %[[STATE]], %[[START]], %high, %one weight 1
// CHECK-NEXT:      scf.for %i = %[[START]] to %[[END]] step %one iter_args(%sum = %[[SO_FAR]])
// CHECK-NOT:         loop.poll
// CHECK:           %[[MORE:.*]] = arith.cmpi ne, %[[END]], %high
// CHECK-NEXT:      scf.condition(%[[MORE]]) %[[END]]
func.func @innermost(%low: i64, %high: i64, %x: f64) attributes {loop.function} {
  %one = arith.constant 1 : i64
  %total = scf.for %i = %low to %high step %one iter_args(%sum = %x) -> (f64) : i64 {
    %trip = loop.state 0 (%i, %sum)
    %more = arith.addf %sum, %x : f64
    scf.yield %more : f64
  }
  func.return
}

// An outer loop pays on each trip. The loop of an array operation borrows its state.
// CHECK-LABEL: @nest
// CHECK:         scf.for %i
// CHECK-NEXT:      %trip = loop.state 0(%i)
// CHECK-NEXT:      loop.poll %trip
// CHECK:             loop.strip %trip
func.func @nest(%low: i64, %high: i64) attributes {loop.function} {
  %one = arith.constant 1 : i64
  scf.for %i = %low to %high step %one : i64 {
    %trip = loop.state 0 (%i)
    scf.for %j = %low to %i step %one : i64 {
    }
  }
  func.return
}

// A loop that must end soon is only charged. Where several add up to long, one poll parts them.
// CHECK-LABEL: @bounded
// CHECK:         loop.poll
// CHECK-NEXT:    loop.charge %one, %n, %one weight 1
// CHECK-NEXT:    scf.for %j = %one to %n
// CHECK:         loop.charge
// CHECK:         loop.poll
// CHECK-NEXT:    loop.charge
// CHECK-NEXT:    scf.for %l = %one to %n
func.func @bounded(%n: i64) attributes {loop.function} {
  loop.assume %n within [0, 100000000]
  %one = arith.constant 1 : i64
  scf.for %i = %one to %n step %one : i64 {
    scf.for %j = %one to %n step %one : i64 {
    }
    scf.for %k = %one to %i step %one : i64 {
    }
    scf.for %l = %one to %n step %one : i64 {
    }
  }
  func.return
}

// Loops that are known to be short only add to the weight of the trip around them.
// CHECK-LABEL: @short
// CHECK:         loop.strip {{.*}} weight {{[2-9]}}
// CHECK-NOT:     loop.strip
// CHECK-NOT:     loop.poll
func.func @short(%n: i64, %x: f64) attributes {loop.function} {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %hundred = arith.constant 100 : i64
  scf.for %i = %zero to %n step %one : i64 {
    scf.for %j = %zero to %hundred step %one : i64 {
      %y = math.exp %x : f64
    }
    scf.for %k = %zero to %i step %one : i64 {
    } {loop.short}
  }
  func.return
}

// CHECK-LABEL: @endless
// CHECK:         %[[NOWHERE:.*]] = loop.state -1()
// CHECK-NEXT:    scf.while
// CHECK-NEXT:      loop.poll %[[NOWHERE]]
func.func @endless(%goes_on: i1) attributes {loop.function} {
  scf.while () : () -> () {
    scf.condition(%goes_on)
  } do {
    scf.yield
  }
  func.return
}

// An interrupted launch leaves before anything reads its results.
// CHECK-LABEL: @launch
// CHECK:           loop.yield()
// CHECK:         loop.poll %checked
// CHECK-NEXT:    loop.check %checked, %ok
func.func @launch(%n: i64, %holds: i1) attributes {loop.function} {
  %checked = loop.state 5 ()
  loop.check %checked, %holds reason 0
  %ok = loop.parallel %n, %n, %n : i1 {
  ^body(%begin: i64, %end: i64):
    loop.yield()
  }
  loop.check %checked, %ok reason -1
  func.return
}
