"""An array in a stated placement. It is a view, as without a mesh it is the array itself."""

from ...targets.shards import Array
from ..execution.steps import Shape, StepList, TypedOp
from ..locations import CallSite
from .index_maps import IndexMap


class Placed(IndexMap):
    def __init__(self, there: TypedOp, back: TypedOp | None) -> None:
        """`back` takes what is written to the base's mesh, if that is another."""
        super().__init__(there[1], there[1])
        self.there, self.back = there, back

    def read(self, segment: StepList, site: CallSite, base: int, starts: Shape) -> int:
        return segment.add(self.there, site, base)

    def write(
        self, segment: StepList, site: CallSite, base: object, value: int, starts: Shape
    ) -> int:
        return value if self.back is None else segment.add(self.back, site, value)

    def apply(self, array: Array, starts: Shape) -> Array:
        return array
