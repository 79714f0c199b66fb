// Smooths an array, doubles it until its maximum passes a limit, and then picks a result.
dist.mesh @mesh [4]

func.func private @smooth(%u: tensor<10xf32>) -> tensor<10xf32> {
  %left = trace.slice %u [0] : tensor<8xf32>
  %right = trace.slice %u [2] : tensor<8xf32>
  %half = trace.constant 0.5 : tensor<f32>
  %sum = trace.add %left, %right : tensor<8xf32>
  %mean = trace.multiply %sum, %half : tensor<8xf32>
  %next = trace.update %u, %mean [1] : tensor<10xf32>
  func.return %next : tensor<10xf32>
}

func.func @main(%x: !dist.tensor<10xf32, @mesh, "S[0]">) -> tensor<10xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %trips = arith.constant 40 : index
  %limit = arith.constant 100.0 : f32
  %start = trace.exp %x : tensor<10xf32>

  %smooth = scf.for %i = %zero to %trips step %one iter_args(%u = %start) -> (tensor<10xf32>) {
    %next = func.call @smooth(%u) : (tensor<10xf32>) -> tensor<10xf32>
    scf.yield %next : tensor<10xf32>
  }

  %large = scf.while (%u = %smooth) : (tensor<10xf32>) -> tensor<10xf32> {
    %top = trace.reduce max %u axes [0] : tensor<f32>
    %maximum = tensor.extract %top[] : tensor<f32>
    %is_below = arith.cmpf ole, %maximum, %limit : f32
    scf.condition(%is_below) %u : tensor<10xf32>
  } do {
  ^bb0(%u: tensor<10xf32>):
    %doubled = trace.add %u, %u : tensor<10xf32>
    scf.yield %doubled : tensor<10xf32>
  }

  %first = tensor.extract %large[%zero] : tensor<10xf32>
  %is_first = arith.cmpf ogt, %first, %limit : f32
  %result = scf.if %is_first -> (tensor<10xf32>) {
    %root = trace.sqrt %large : tensor<10xf32>
    scf.yield %root : tensor<10xf32>
  } else {
    scf.yield %large : tensor<10xf32>
  }
  func.return %result : tensor<10xf32>
}
