// RUN: ROUNDTRIP

// CHECK-LABEL: @checks
// CHECK-NEXT:    loop.assume %n within [0, 100]
// CHECK-NEXT:    %state = loop.state 3(%n, %holds)
// CHECK-NEXT:    %square = loop.exact mul %state, %n, %n reason 1
// CHECK-NEXT:    loop.check %state, %holds reason -1
// CHECK-NEXT:    loop.poll %state, %n
// CHECK-NEXT:    %end = loop.strip %state, %n, %square, %n weight 2
// CHECK-NEXT:    loop.charge %n, %end, %n weight 3
// CHECK-NEXT:    loop.leave %state reason 0
func.func @checks(%n: i64, %holds: i1) attributes {loop.function} {
  loop.assume %n within [0, 100]
  %state = loop.state 3 (%n, %holds)
  %square = loop.exact mul %state, %n, %n reason 1
  loop.check %state, %holds reason -1
  loop.poll %state, %n
  %end = loop.strip %state, %n, %square, %n weight 2
  loop.charge %n, %end, %n weight 3
  loop.leave %state reason 0
  func.return
}

// CHECK-LABEL: @memory
// CHECK:         %new = loop.alloc %state, %n : memref<?xf32>
// CHECK-NEXT:    %address = loop.keep %new
// CHECK-NEXT:    %same = loop.kept %address : memref<?xf32>
// CHECK-NEXT:    %is_one = loop.same %a, %same
// CHECK-NEXT:    %in = loop.view %a, %n, %n, %n : !loop.view<2, f32>
// CHECK-NEXT:    %out = loop.view %same, %n, %n, %n : !loop.view<2, f32>
// CHECK-NEXT:    %x = loop.load %in, %n, %n : f32
// CHECK-NEXT:    %y = loop.external erff %x : f32
// CHECK-NEXT:    %z = loop.draw %n, %y : f32
// CHECK-NEXT:    loop.store %out, %n, %n, %z
// CHECK-NEXT:    loop.matmul %in, %in, %out, %n, %n, %n
func.func @memory(%a: memref<?xf32>, %n: i64) attributes {loop.function} {
  %state = loop.state 0 ()
  %new = loop.alloc %state, %n : memref<?xf32>
  %address = loop.keep %new
  %same = loop.kept %address : memref<?xf32>
  %is_one = loop.same %a, %same
  %in = loop.view %a, %n, %n, %n : !loop.view<2, f32>
  %out = loop.view %same, %n, %n, %n : !loop.view<2, f32>
  %x = loop.load %in, %n, %n : f32
  %y = loop.external erff %x : f32
  %z = loop.draw %n, %y : f32
  loop.store %out, %n, %n, %z
  loop.matmul %in, %in, %out, %n, %n, %n
  func.return
}

// CHECK-LABEL: @launches
// CHECK-NEXT:    %finished = loop.parallel %low, %high, %work : i1 {
// CHECK-NEXT:    (%from: i64, %to: i64):
// CHECK-NEXT:      loop.yield()
// CHECK-NEXT:    }
// CHECK-NEXT:    %ok, %last = loop.parallel %low, %high, %work, %low : i1, i64 {
// CHECK:           loop.yield(%end)
// CHECK-NEXT:    } combine {
// CHECK:           loop.yield(%later)
func.func @launches(%low: i64, %high: i64, %work: i64) attributes {loop.function} {
  %finished = loop.parallel %low, %high, %work : i1 {
  ^body(%from: i64, %to: i64):
    loop.yield()
  }
  %ok, %last = loop.parallel %low, %high, %work, %low : i1, i64 {
  ^body(%begin: i64, %end: i64):
    loop.yield(%end)
  } combine {
  ^combiner(%earlier: i64, %later: i64):
    loop.yield(%later)
  }
  func.return
}
