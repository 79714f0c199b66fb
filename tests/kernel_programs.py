"""Hand-written modules at the `kernel` level, with loops, branches and calls."""

import numpy as np


def buffer(text):
    return f"!kernel.buffer<{text}>"


def elementwise(extent, ins, out, *lines, element="f32"):
    """A kernel whose body has the arguments `%a`, `%b`, ... and yields `%r`."""
    arguments = ", ".join(f"%{name}{out[1:]}: {element}" for name, _ in zip("abc", ins))
    body = "\n".join((*lines, "kernel.yield %r"))
    for name in ("%a", "%b", "%r"):
        body = body.replace(name, name + out[1:])
    return f"""kernel.map batch [{extent}] ins({", ".join(ins)}) outs({out}[i0]) {{
    ^bb0({arguments}):
      {body}
    }}"""


def relaxation(trips, ranks=1):
    """Smooths `trips` times by a call, doubles until the maximum passes 100, and may negate."""
    n = "n" if ranks == 1 else f"part(n, {ranks}, axis0)"
    row, one = buffer(f"[{n}]xf32"), buffer("f32")
    whole = '!dist.tensor<[n]xf32, @m, "S[0]">'
    signature = f"attributes {{dist.signature = ({whole}) -> {whole}}}" * (ranks > 1)

    def reduced(reduction, source, name):
        local = f"{name}_local" if ranks > 1 else name
        across = f"{name} = coll.all_reduce {reduction} {local} over @m [0] : {one}"
        return f"""{local} = kernel.alloc : {one}
        kernel.map core [{n}] ins({source}[i0]) outs({local}[]) {{
        ^bb0(%element: f32):
          %all = kernel.reduce {reduction} %element : f32
          kernel.yield %all
        }}
        {across * (ranks > 1)}"""

    blend = ("%h = arith.constant 0.5 : f32", "%s = arith.addf %a, %b : f32")
    return f"""{f"dist.mesh @m [{ranks}]" * (ranks > 1)}
    func.func private @smooth(%x: {row}) -> {row} {signature} {{
      {reduced("min", "%x", "%least")}
      %y = kernel.alloc : {row}
      {elementwise(n, ["%x[i0]", "%least[]"], "%y", *blend, "%r = arith.mulf %s, %h : f32")}
      func.return %y : {row}
    }}
    func.func @main(%x: {row}) -> {row} {signature} {{
      %zero = arith.constant 0 : index
      %step = arith.constant 1 : index
      %trips = arith.constant {trips} : index
      %limit = arith.constant 100.0 : f32
      %u = kernel.alloc : {row}
      %v = kernel.alloc : {row}
      {elementwise(n, ["%x[i0]"], "%u", "%r = math.absf %a : f32")}
      %smoothed, %spare = scf.for %i = %zero to %trips step %step iter_args(%old = %u, %new = %v) -> ({row}, {row}) {{
        kernel.enter @smooth(%old, %new) ins 1
        scf.yield %new, %old : {row}, {row}
      }}
      %count = scf.while (%so_far = %zero) : (index) -> index {{
        {reduced("max", "%smoothed", "%most")}
        %peak = kernel.read %most : f32
        %low = arith.cmpf ole, %peak, %limit : f32
        scf.condition(%low) %so_far : index
      }} do {{
      ^bb0(%k: index):
        {elementwise(n, ["%smoothed[i0]"], "%smoothed", "%r = arith.addf %a, %a : f32")}
        %next = arith.addi %k, %step : index
        scf.yield %next : index
      }}
      %parity = arith.andi %count, %step : index
      %odd = arith.cmpi eq, %parity, %step : index
      %z = kernel.alloc : {row}
      scf.if %odd {{
        {elementwise(n, ["%smoothed[i0]"], "%z", "%r = arith.negf %a : f32")}
      }} else {{
        {elementwise(n, ["%smoothed[i0]"], "%z", "%r = math.absf %a : f32")}
      }}
      func.return %z : {row}
    }}"""  # noqa: E501


def relaxed(x, trips):
    x, count = np.abs(x), 0
    for _ in range(trips):
        x = (x + x.min()) * np.float32(0.5)
    while x.max() <= 100:
        x, count = x + x, count + 1
    return -x if count % 2 else x
