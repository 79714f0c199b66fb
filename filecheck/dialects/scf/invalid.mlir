// RUN: REFUSALS

func.func @for_yields_another_type(%x: tensor<4xf32>, %y: tensor<3xf32>, %n: index) {
  // expected-error@below {{the yielded types must be [tensor<4xf32>], not [tensor<3xf32>]}}
  %0 = scf.for %i = %n to %n step %n iter_args(%u = %x) -> (tensor<4xf32>) {
    scf.yield %y : tensor<3xf32>
  }
  func.return
}

// -----

func.func @if_without_else(%x: tensor<4xf32>, %c: i1) {
  // expected-error@below {{expected a region of one block that ends with scf.yield}}
  %0 = scf.if %c -> (tensor<4xf32>) {
    scf.yield %x : tensor<4xf32>
  }
  func.return
}

// -----

func.func @condition_passes_nothing(%x: tensor<4xf32>, %c: i1) {
  // expected-error@below {{the types of scf.condition must be [i1, tensor<4xf32>], not [i1]}}
  %0 = scf.while (%u = %x) : (tensor<4xf32>) -> tensor<4xf32> {
    scf.condition(%c)
  } do {
  ^bb0(%u: tensor<4xf32>):
    scf.yield %u : tensor<4xf32>
  }
  func.return
}

// -----

func.func @body_takes_another_type(%x: tensor<4xf32>, %c: i1) {
  // expected-error@below {{the second region's arguments must be [tensor<4xf32>], not [f32]}}
  %0 = scf.while (%u = %x) : (tensor<4xf32>) -> tensor<4xf32> {
    scf.condition(%c) %u : tensor<4xf32>
  } do {
  ^bb0(%u: f32):
    scf.yield %x : tensor<4xf32>
  }
  func.return
}

// -----

func.func @item_of_many(%x: tensor<4xf32>) {
  // expected-error@below {{expected a tensor without dimensions}}
  %0 = trace.item %x : f32
  func.return
}
