"""Every error that a user can cause. Each message gives the cause and what to do."""

from numbers import Real


class Error(Exception):
    """Base class of every error that a user can cause."""


class ModelError(Error):
    """The model cannot be read, or is not valid ONNX."""


class UnsupportedError(Error):
    """The model is valid, but uses something that has no hardware here."""

    # Those of the outermost ONNX node that was being imported.
    outputs: tuple[str, ...] = ()


class InvalidShapeError(Error):
    """A shape is unbound, not positive, or does not suit the node that takes it."""


class LimitError(Error):
    """A tensor, constant or graph is past a stated limit."""


class ScheduleError(Error):
    """A board, budget or schedule is malformed or cannot be met."""


class OptionError(Error, TypeError):
    """A function was given an option that it does not have."""


class InputError(Error):
    """The data given to a design does not match its inputs."""


class FaultError(InputError):
    """The kernels met a value that a node cannot take, such as an index outside its table."""


class RunnerError(Error):
    """A runner is missing, or failed to build or run the kernels."""


class DeadlockError(RunnerError):
    """The kernels wait on each other for ever."""


class FolderError(Error):
    """A saved design or an output folder is missing, damaged, too new or not ours to replace."""


class SynthesisError(Error):
    """A synthesis tool is missing or failed, or its reports cannot be read."""


class MismatchError(Error):
    """A design disagrees with the reference. `tensor` is the first ONNX tensor that differs, and
    `error` is its largest absolute difference."""

    def __init__(self, message: str, tensor: str, error: float) -> None:
        super().__init__(message, tensor, error)
        self.tensor, self.error = tensor, error

    def __str__(self) -> str:
        return str(self.args[0])


def missing_extra(need: str, extra: str) -> UnsupportedError:
    """The error for an optional package that is not installed."""
    return UnsupportedError(f"{need}; run `pip install 'onnx_fpga[{extra}]'`")


def require_positive(name: str, value: object) -> float:
    """A rate or a time that the user asks of a design."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 1e-9 <= value <= 1e18:  # type: ignore[operator]
        raise ScheduleError(f"{name} must be a positive number, up to 1e18")
    return float(value)
