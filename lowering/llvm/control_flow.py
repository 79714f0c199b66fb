"""The patterns that turn the regions of `scf` ops into blocks and branches."""

from xdsl.dialects import scf
from xdsl.ir import Block

from .converter import ConversionPattern, Converter, Lowered, Values, convert_type


class ForLowering(ConversionPattern):
    def lower(self, op: scf.ForOp, operands: Values, build: Converter) -> Lowered:
        low, high, step, *carried = operands
        return build.loop(
            low, high, step, carried, lambda *args: build.convert_block(op.body.block, args)
        )


class IfLowering(ConversionPattern):
    def lower(self, op: scf.IfOp, operands: Values, build: Converter) -> Lowered:
        arms, after = (Block(), Block()), Block(arg_types=map(convert_type, op.result_types))
        build.branch(operands[0], *arms)
        for arm, region in zip(arms, op.regions):
            build.enter(arm)
            build.jump(after, build.convert_block(region.block) if region.blocks else ())
        build.enter(after)
        return after.args


CONTROL_FLOW_PATTERNS = (ForLowering(), IfLowering())
