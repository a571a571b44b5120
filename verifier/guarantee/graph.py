"""The premise graph: which theorem meets which premise, and what each one rests on in the end."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from verifier.checkers.claims import Premise, Rejected, Theorem


class Circular(Rejected):
    """Some theorems could only be met through each other. `theorems` has their positions."""

    def __init__(self, names: Sequence[str], theorems: Collection[int]) -> None:
        super().__init__(f"the argument is circular: {' needs '.join([*names, names[0]])}")
        self.theorems = frozenset(theorems)


@dataclass(frozen=True)
class Graph:
    """Premises and theorems by position; the goals are the first premises.

    `needs` has each theorem's premises. `support` has the theorem that meets a premise, if any, and has no cycle.
    `gaps` has, for each premise, the premises below it that no theorem meets: itself, if it has no support.
    `assumed` has those gaps that are taken on trust.
    """

    premises: tuple[Premise, ...]
    needs: tuple[range, ...]
    support: Mapping[int, int]
    gaps: Mapping[int, frozenset[int]]
    assumed: frozenset[int]

    def below(self, theorem: int) -> frozenset[int]:
        """The gaps that the theorem rests on."""
        return frozenset().union(*(self.gaps[premise] for premise in self.needs[theorem]))

    def established(self, theorem: int) -> bool:
        """Whether the theorem's claim is proved, with nothing open and nothing assumed."""
        return not self.below(theorem)


def join(goals: Sequence[Premise], theorems: Sequence[Theorem], assume: Collection[str] = ()) -> Graph:
    """Meet each premise with a theorem that implies it: outright if possible, else on trust, else with gaps."""
    premises, needs = list(goals), []
    for theorem in theorems:
        needs.append(range(len(premises), len(premises) + len(theorem.premises)))
        premises += theorem.premises
    offers = [[t for t, theorem in enumerate(theorems) if theorem.claim.implies(p.claim)] for p in premises]
    support: dict[int, int] = {}
    gaps: dict[int, frozenset[int]] = {}

    def grant(granted: Iterable[int]) -> None:
        """Take these as gaps, and grow to the least fixed point: support comes only from what is settled before."""
        gaps.update({p: frozenset([p]) for p in granted if p not in gaps})
        size = -1
        while size != len(gaps):
            size = len(gaps)
            for p, offered in enumerate(offers):
                ready = [] if p in gaps else [t for t in offered if all(q in gaps for q in needs[t])]
                if ready:
                    support[p] = ready[0]
                    gaps[p] = frozenset().union(*(gaps[q] for q in needs[ready[0]]))

    leaves = [p for p, offered in enumerate(offers) if not offered]
    trusted = [p for p, premise in enumerate(premises) if premise.name in assume]
    grant(())
    grant(set(leaves) & set(trusted))
    grant(trusted)
    assumed = frozenset(p for p in trusted if p not in support)
    grant(leaves)
    if len(gaps) < len(premises):
        raise _cycle(premises, [(p, q, t) for p, offered in enumerate(offers) for t in offered for q in needs[t]], gaps)
    return Graph(tuple(premises), tuple(needs), support, gaps, assumed)


def _cycle(premises: Sequence[Premise], edges: Iterable[tuple[int, int, int]], settled: Collection[int]) -> Circular:
    import networkx  # slow to import, and a sound argument never comes here

    graph = networkx.DiGraph((p, q, {"theorem": t}) for p, q, t in edges if p not in settled and q not in settled)
    cycle = networkx.find_cycle(graph)
    return Circular([premises[p].name for p, _ in cycle], [graph.edges[edge]["theorem"] for edge in cycle])
