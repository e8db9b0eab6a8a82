"""What every primitive op provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import Array, DType


class Op(ABC):
    """A primitive with one result.

    An op holds the shapes in which it reads its inputs. A tensor needs only the right number of
    elements to feed it, which is why a reshape needs no hardware.
    """

    @property
    @abstractmethod
    def input_shapes(self) -> tuple[Shape, ...]: ...

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The shape of the result."""

    @property
    def multiply_adds(self) -> int:
        return 0

    def result_type(self, inputs: Sequence[DType]) -> DType:
        """The result's element type. Raises TypeError if the op cannot take these inputs."""
        if len(set(inputs)) > 1:
            raise TypeError(f"its inputs mix the types {', '.join(map(str, inputs))}")
        return inputs[0]

    @abstractmethod
    def evaluate(self, *inputs: Array) -> Array:
        """The op's meaning, on arrays of `input_shapes`. It folds constants and checks passes."""


class Unary(Op):
    """An op with one input, of the shape `source`. By default, the result has that shape too."""

    source: Shape

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return (self.source,)

    @property
    def shape(self) -> Shape:
        return self.source
