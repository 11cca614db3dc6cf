"""MOEA/D (Zhang and Li, 2007), with a generation's children evaluated together."""

import itertools
import math
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.compiled import compiled
from slatepace.engine.fronts.pareto import is_nondominated, thinned

Genomes = NDArray[Any]

NEIGHBOURHOOD = 10
REPLACEMENTS = 2
ARCHIVE_MOTHERS = 0.4
LEAST_WEIGHT = 1e-3
# Breaks ties between points that are equal on their worst objective.
AUGMENTATION = 0.01


class Population(NamedTuple):
    """Individuals with their objective values, and how far each is over the budget."""

    genomes: Genomes
    values: Floats
    excess: Floats

    def of(self, rows: Any) -> "Population":
        return Population(self.genomes[rows], self.values[rows], self.excess[rows])

    def joined(self, other: "Population") -> "Population":
        return Population(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


class Encoding(Protocol):
    """What an individual is, and how individuals are made and judged."""

    def seed(self, weights: Floats, rng: np.random.Generator) -> Genomes:
        """A first individual for each weight vector."""

    def vary(self, mothers: Genomes, fathers: Genomes, rng: np.random.Generator) -> Genomes: ...

    def evaluate(self, genomes: Genomes) -> Population: ...


@cache
def weight_vectors(objectives: int, at_least: int) -> Floats:
    """The coarsest even lattice on the simplex with this many points (Das and Dennis, 1998)."""
    steps = 1
    while objectives > 1 and math.comb(steps + objectives - 1, steps) < at_least:
        steps += 1
    choices = itertools.combinations_with_replacement(range(objectives), steps)
    return np.array([np.bincount(choice, minlength=objectives) for choice in choices]) / steps


@compiled
def tchebycheff(shortfalls: Floats, weights: Floats) -> float:
    """The worst weighted shortfall from the ideal point. Lower is better."""
    worst, total = 0.0, 0.0
    for objective in range(len(weights)):
        weighted = max(weights[objective], LEAST_WEIGHT) * shortfalls[objective]
        worst, total = max(worst, weighted), total + weighted
    return worst + AUGMENTATION * total


@compiled
def _survivors(shortfalls: Floats, excess: Floats, weights: Floats, neighbours: Ints, order: Ints) -> Ints:
    """The row that holds each subproblem next. Rows are the population and then its children.

    Each child may displace a few of its neighbours. Being within the budget comes first.
    """
    size = len(weights)
    holders = np.arange(size)
    for parent in order:
        child, replaced = size + parent, 0
        for problem in neighbours[parent]:
            holder = holders[problem]
            if excess[child] == excess[holder]:
                own = tchebycheff(shortfalls[child], weights[problem])
                wins = own < tchebycheff(shortfalls[holder], weights[problem])
            else:
                wins = excess[child] < excess[holder]
            if wins and replaced < REPLACEMENTS:
                holders[problem], replaced = child, replaced + 1
    return holders


class Search:
    """One run of MOEA/D. Each `step` is a generation, and `archive` is the front so far."""

    def __init__(
        self,
        encoding: Encoding,
        weights: Floats,
        rng: np.random.Generator,
        archive_size: int,
        warm_start: Genomes | None = None,
    ) -> None:
        self._encoding, self._weights, self._rng, self._archive_size = encoding, weights, rng, archive_size
        distances = ((weights[:, None] - weights) ** 2).sum(axis=2)
        self._neighbours = np.ascontiguousarray(np.argsort(distances, kind="stable")[:, :NEIGHBOURHOOD])
        self._population = encoding.evaluate(encoding.seed(weights, rng))
        self.archive = self._population.of(slice(0))
        self._remember(self._population)
        if warm_start is not None and len(warm_start):
            self._remember(encoding.evaluate(warm_start))

    def step(self) -> None:
        size, rng, genomes = len(self._weights), self._rng, self._population.genomes
        mates = self._neighbours[np.arange(size), rng.integers(self._neighbours.shape[1], size=size)]
        mothers = genomes.copy()
        if len(self.archive.genomes):
            # Points between the subproblems' own are reached only from the archive.
            places = np.flatnonzero(rng.random(size) < ARCHIVE_MOTHERS)
            mothers[places] = self.archive.genomes[rng.integers(len(self.archive.genomes), size=len(places))]
        children = self._encoding.evaluate(self._encoding.vary(mothers, genomes[mates], rng))
        self._remember(children)
        everyone = self._population.joined(children)
        front = self.archive.values if len(self.archive.values) else everyone.values
        ideal = front.max(axis=0)
        shortfalls = (ideal - everyone.values) / np.maximum(ideal - front.min(axis=0), 1e-9)
        order = rng.permutation(size)
        self._population = everyone.of(
            _survivors(shortfalls, everyone.excess, self._weights, self._neighbours, order)
        )

    def _remember(self, found: Population) -> None:
        merged = self.archive.joined(found.of(found.excess == 0))
        merged = merged.of(is_nondominated(merged.values, len(self.archive.values)))
        self.archive = merged.of(thinned(merged.values, self._archive_size))
