"""Brings a schedule to the present version.

Version 1 has no "version" key. Release 0.1 wrote it, and a schedule written by hand may leave the
key out too, so the step from version 1 must leave today's names as they are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from onnx_fpga.expansions.engine import Knobs
from onnx_fpga.schedule.choices import VERSION, Choices


@dataclass(frozen=True)
class Successor:
    """What became of an engine. `engine` is its new name, or None if the search is to choose one.
    `keys` gives each key that changed its new name, or None if it went. `implied` are the choices
    that the old name stood for."""

    engine: str | None
    keys: Mapping[str, str | None] = field(default_factory=dict)
    implied: Knobs = field(default_factory=dict)

    def translated(self, knobs: Knobs) -> Knobs:
        names = {"engine": None, **self.keys}
        kept = {new: value for key, value in knobs.items() if (new := names.get(key, key))}
        return {**({"engine": self.engine} if self.engine else {}), **self.implied, **kept}


# The engines of version 1 that have since been renamed, merged or removed.
SUCCESSORS: dict[object, Successor] = {
    # Its rows each had multipliers of their own, so its lanes mean something else to any other.
    "Systolic": Successor(
        None, dict.fromkeys(["rows", "inputs", "outputs", "rest", "load", "load2"])
    ),
    "BlockMatVec": Successor("MatVec", implied={"weights": "dram"}),
    "Embedding": Successor("Lookup"),
    # What it moved is now a buffer of the layer that reads it, which the search places.
    "Spill": Successor(None, {"lanes": None}),
}


def _from_version_1(choices: Choices) -> Choices:
    layers = dict(choices.layers)
    for name, knobs in choices.layers.items():
        if successor := SUCCESSORS.get(knobs.get("engine")):
            layers[name] = successor.translated(knobs)
    return replace(choices, layers=layers, version=2)


_STEPS = {1: _from_version_1}


def upgraded(choices: Choices) -> Choices:
    # A release lists every layer with its engine, down to those that write the outputs.
    engines = [knobs.get("engine") for knobs in choices.layers.values()]
    is_whole = all(engines) and "Writer" in engines
    while choices.version < VERSION:
        choices = replace(_STEPS[choices.version](choices), is_from_earlier_release=is_whole)
    return choices
