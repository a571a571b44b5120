"""`slopes`: a network's Lipschitz bound, by LipSDP on each cell of a partition. See proofs/slopes.md.

LipSDP is from Fazlyab, Robey, Hassani, Morari and Pappas, "Efficient and Accurate Estimation of Lipschitz Constants for
Deep Neural Networks" (NeurIPS 2019). We give it the slopes that the neurons have on a cell, not on the whole line.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import msgspec
import numpy as np

from verifier.bounds.matrices import feedback, scaling
from verifier.bounds.sets.partition import Method, Partition, Task, extent, slack_of
from verifier.bounds.taylor_models import kernel
from verifier.bounds.taylor_models.tape import Tape, lower
from verifier.checkers.claims import Certificate, Theorem, Vector, expect, require
from verifier.checkers.lipschitz.jacobian import Pair, along_rays, bounded
from verifier.checkers.lipschitz.network import Network, Unit, layered, vertices
from verifier.problem.derivatives import ONE, along, slope
from verifier.problem.graph import Array, Node, Op, replace_nodes, substitute, variable
from verifier.problem.model import Guarantee, Lipschitz, Loop, names

PREACTIVATION = "#preactivation"


class Multipliers(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A solution of LipSDP: the gain, and a number for each neuron, layer by layer."""

    gain: float
    values: Vector

    def scales(self, system: feedback.System) -> tuple[Array, Array]:
        """slopes.md, Lemma 5: in this form they also serve all narrower ranges of slopes."""
        return np.sqrt(np.array(self.values)[system.neurons] * system.radii), np.full(len(system.radii), self.gain)


class SlopeBound(Certificate, tag="slopes", frozen=True):
    """One partition for each of `tasks(...)`. A bound from one cell has its `multipliers`, or is `layerwise`: the
    product of the layers' norms. Many cells' multipliers are too large to save, so `version` and `effort` name the
    routine that repeats them.
    """

    shown_as: ClassVar[str] = "lipschitz"
    upper: float
    partitions: tuple[Partition, ...]
    apex: Vector | None = None
    pair: Pair | None = None
    effort: Literal[0, 1, 2] = 0
    version: scaling.Version = 1
    multipliers: Multipliers | None = None
    layerwise: bool = False


@dataclass(frozen=True)
class SlopeTask(Task):
    """That the gain is at most the certificate's bound. The tape watches each neuron's slope.

    `widest` has the slopes on the whole line, with the axes (neuron, end). Cells' corners have (cell, coordinate).
    """

    tape: Tape
    chain: feedback.Chain
    widest: Array
    certificate: SlopeBound

    def slopes(self, low: Array, high: Array, method: Method) -> tuple[Array, Array]:
        """The least and the greatest slopes, by cell and neuron. Those of the whole line replace a NaN."""
        found = kernel.run(self.tape, kernel.boxes(low, high, method.order, self.axes), method.symbols)
        return np.fmax(found.low, self.widest[:, 0]), np.fmin(found.high, self.widest[:, 1])

    def gains(self, low: Array, high: Array, method: Method) -> Array:
        """slopes.md, Theorem 3: at least the Jacobian's norm on each cell, and never NaN."""
        most = 8 + 2**20 // (1 + len(self.widest))
        parts = (self.slopes(low[at : at + most], high[at : at + most], method) for at in range(0, len(low), most))
        return np.concatenate([self._gains(*slopes) for slopes in parts])

    def _gains(self, least: Array, greatest: Array) -> Array:
        if self.certificate.layerwise:
            return np.array([feedback.layerwise(self.chain, steepest) for steepest in np.maximum(-least, greatest)])
        if self.certificate.multipliers:
            return feedback.gains(self.chain, least, greatest, self.certificate.multipliers.scales)
        bounds = np.empty(len(least))
        efforts = scaling.efforts((least != greatest).sum(axis=1), self.certificate.effort)
        for effort in set(efforts):
            cells, proposer = efforts == effort, partial(scaling.propose, effort=effort)
            bounds[cells] = feedback.gains(self.chain, least[cells], greatest[cells], proposer)
        return bounds

    def bound(self, low: Array, high: Array, method: Method) -> tuple[Array, Array]:
        return np.full(len(low), -self.certificate.upper), self.gains(low, high, method) - self.certificate.upper

    def cost(self, method: Method) -> float:
        return 3e-4 + kernel.cost(self.tape, kernel.boxes(self.low[None], self.high[None]), method.symbols)


def derivative(neuron: Unit) -> Node:
    """The neuron's derivative with respect to its preactivation."""
    if neuron.node.op is not Op.PRODUCT:
        return slope(neuron.node)
    alone = replace_nodes([neuron.node], {neuron.args[0]: variable(PREACTIVATION)})
    return substitute(along(alone, {PREACTIVATION: ONE}), {PREACTIVATION: neuron.args[0]})[0]


def tasks(loop: Loop, net: Network, certificate: SlopeBound) -> list[SlopeTask]:
    require(0 <= certificate.upper < np.inf, "its bound is negative or not finite")
    for method in (partition.method for partition in certificate.partitions):
        require(method == Method(method.order, method.symbols), "its method is not one for slopes")
    if given := certificate.multipliers:
        require(len(given.values) == len(net.neurons), "it does not have one multiplier for each neuron")
        require(all(value >= 0 for value in given.values), "a multiplier is negative")
    watched, boxes = along_rays(loop, [*map(derivative, net.neurons)], certificate.apex)
    require(boxes, "its apex leaves no piece")
    tape, widest = lower(names(boxes[0]), watched=watched), np.reshape([unit.slopes for unit in net.neurons], (-1, 2))
    return [SlopeTask(*extent(box), tape, net.chain, widest, certificate) for box in boxes]


def one_cell(loop: Loop, net: Network, certificate: SlopeBound) -> float:
    """The bound that a certificate with no apex shows on the whole of the limits."""
    bound = 0.0
    for vertex in vertices(net) if certificate.multipliers else [net]:
        [task], [partition] = tasks(loop, vertex, certificate), certificate.partitions
        if (bound := max(bound, task.gains(task.low[None], task.high[None], partition.method)[0])) == np.inf:
            break
    return float(bound)


def check(loop: Loop, guarantee: Guarantee, certificate: SlopeBound) -> tuple[Theorem, ...]:
    guarantee = expect(guarantee, Lipschitz)
    net = layered(loop, guarantee)
    if certificate.multipliers or certificate.layerwise:
        whole = certificate.apex is None and [part.splits for part in certificate.partitions] == [Partition().splits]
        require(whole, "its multipliers or norms are for one cell, and it has others")
        require(one_cell(loop, net, certificate) <= certificate.upper, "the bound is not shown on its cell")
    else:
        pieces = tasks(loop, net, certificate)
        require(len(pieces) == len(certificate.partitions), "it does not have one partition for each piece")
        for task, partition in zip(pieces, certificate.partitions, strict=True):
            require(slack_of(task, partition) >= 0, "the bound is not shown on one of its cells")
    return (bounded(loop, guarantee, certificate.upper, certificate.pair),)
