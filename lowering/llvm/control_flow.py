"""The patterns that turn the regions of `scf` ops into blocks and branches."""

from xdsl.dialects import scf
from xdsl.ir import Block, SSAValue

from .converter import Converter, Lowered, Patterns, Values, convert_type

CONTROL_FLOW_PATTERNS = Patterns()


@CONTROL_FLOW_PATTERNS.add
def lower_for(op: scf.ForOp, operands: Values, build: Converter) -> Lowered:
    """The step must be positive. In a task function the bounds are small, and so cannot wrap."""
    low, high, step, *carried = operands

    def body(*arguments: SSAValue) -> Values:
        return build.convert_block(op.body.block, arguments)

    return build.loop(low, high, step, carried, body)


@CONTROL_FLOW_PATTERNS.add
def lower_while(op: scf.WhileOp, operands: Values, build: Converter) -> Lowered:
    header, body, after = Block(arg_types=[x.type for x in operands]), Block(), Block()
    build.jump(header, operands)
    build.enter(header)
    condition, *passed = build.convert_block(op.before_region.block, header.args)
    build.branch(condition, body, after)
    build.enter(body)
    build.jump(header, build.convert_block(op.after_region.block, passed))
    build.enter(after)
    return passed


@CONTROL_FLOW_PATTERNS.add
def lower_if(op: scf.IfOp, operands: Values, build: Converter) -> Lowered:
    arms, after = (Block(), Block()), Block(arg_types=map(convert_type, op.result_types))
    build.branch(operands[0], *arms)
    for arm, region in zip(arms, op.regions):
        build.enter(arm)
        build.jump(after, build.convert_block(region.block) if region.blocks else ())
    build.enter(after)
    return after.args
