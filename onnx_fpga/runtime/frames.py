"""Checks a user's arrays, and moves frames between them and the kernels' buffers."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from onnx_fpga.codegen.program import BufferSpec, TensorSpec
from onnx_fpga.errors import InputError
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import Array, keeps_values


def check_feeds(
    specs: Sequence[TensorSpec], feeds: Mapping[str, ArrayLike], single_frame: str | None = None
) -> tuple[dict[str, Array], int]:
    """The inputs as arrays with a leading frame axis, and the number of frames. `single_frame`
    is the error for more than one."""
    names = [spec.name for spec in specs]
    if not isinstance(feeds, Mapping):
        raise InputError(f"run takes a dict of the inputs {names}; design(x) takes them in order")
    missing, unknown = [n for n in names if n not in feeds], [n for n in feeds if n not in names]
    if missing or unknown:
        problems = [f"input {n!r} is missing" for n in missing]
        problems += [f"there is no input {n!r}" for n in unknown]
        raise InputError(f"{'; '.join(problems)}. The design takes {names}")
    arrays = {spec.name: _as_frames(spec, feeds[spec.name]) for spec in specs}
    counts = {spec.name: len(arrays[spec.name]) for spec in specs if spec.shape}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
        raise InputError(f"every input needs the same number of frames, but {listed}")
    frames = next(iter(counts.values()), 1)
    if single_frame and frames > 1:
        raise InputError(single_frame)
    return {n: np.broadcast_to(x, (frames, *x.shape[1:])) for n, x in arrays.items()}, frames


def _as_frames(spec: TensorSpec, value: ArrayLike) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"input {spec.name!r} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"input {spec.name!r} holds {array.dtype}, not {spec.dtype}")
    if array.dtype != spec.dtype:
        with np.errstate(all="ignore"):
            if not keeps_values(array, array.astype(spec.dtype)):
                raise InputError(f"input {spec.name!r} has values that {spec.dtype} cannot hold")
    if spec.span and np.any((array < spec.span[0]) | (array > spec.span[1])):
        low, high = spec.span
        raise InputError(f"input {spec.name!r} has values outside its range, {low} to {high}")
    shape, given = spec.shape, Shape(array.shape)
    if len(given) != len(shape) or given[1:] != shape[1:] or (shape and given[0] % shape[0]):
        frames = ", or several such frames joined along axis 0" if shape else ""
        raise InputError(f"input {spec.name!r} has shape {given}; it must be {shape}{frames}")
    return array.reshape(-1, *shape)


def seeded_feeds(
    specs: Sequence[TensorSpec], frames: int, whole_bytes: Collection[str]
) -> dict[str, Array]:
    """Normal floats, and any byte for the inputs in `whole_bytes`. Other integers may be indices,
    or narrower than their port, so they are 0 or 1."""
    random, feeds = np.random.default_rng(0), {}
    for spec in specs:
        shape = (frames * spec.shape[0], *spec.shape[1:]) if spec.shape else ()
        if np.dtype(spec.dtype).kind == "f":
            values: Array = random.standard_normal(shape)
        else:
            values = random.integers(256 if spec.name in whole_bytes else 2, size=shape)
        feeds[spec.name] = np.asarray(values).astype(spec.dtype)
    return feeds


def new_buffer(spec: BufferSpec, frames: int) -> Array:
    return np.zeros((spec.beats(frames), spec.beat), spec.tensor.dtype)


def pack(spec: BufferSpec, values: Array) -> Array:
    """A buffer that holds the frames in `values`."""
    buffer = new_buffer(spec, len(values))
    whole, rest = divmod(values.size, spec.payload)
    flat = _in_stream_order(spec.tensor, values).reshape(-1)
    buffer[:whole, : spec.payload] = flat[: values.size - rest].reshape(whole, spec.payload)
    buffer[whole : whole + 1, :rest] = flat[values.size - rest :]
    return buffer


def unpack(spec: BufferSpec, buffer: Array, target: Array) -> None:
    target = _in_stream_order(spec.tensor, target)
    target[...] = buffer[:, : spec.payload].reshape(-1)[: target.size].reshape(target.shape)


def _in_stream_order(spec: TensorSpec, frames: Array) -> Array:
    """A view of the frames, so it can be written too."""
    return frames.transpose(0, *(axis + 1 for axis in spec.axes))


def join_boxes(batches: int, frames: Iterable[Array]) -> Array:
    """The rows of a NonMaxSuppression without their padding. The batches are numbered on from frame
    to frame, as they lie in the joined inputs."""
    kept = [rows[rows[:, 2] >= 0] + [n * batches, 0, 0] for n, rows in enumerate(frames)]
    return np.concatenate([np.empty((0, 3), np.int64), *kept])


def join(spec: TensorSpec, frames: Array) -> Array:
    """Frames along axis 0. A single rank-0 result stays rank 0."""
    if spec.padded_batches:
        return join_boxes(spec.padded_batches, frames)
    if spec.shape:
        return frames.reshape(len(frames) * spec.shape[0], *spec.shape[1:])
    return frames.reshape(()) if len(frames) == 1 else frames
