"""A rule over the catalogue that keeps up with edits, at a cost in proportion to them."""

import numpy as np

from slatepace.engine.arrays import Ints
from slatepace.ranking.rules import Rule
from slatepace.schemas.rules import RuleSpec
from slatepace.state.candidate_table import CandidateTable
from slatepace.state.catalogue import Catalogue
from slatepace.state.changes import ChangeLog, ChangeReader
from slatepace.state.item_table import AGE_FIELD


class LiveRule:
    """Compiles the rule for the edited rows alone, and copies its arrays into those of the whole `rule`.

    `changes` has the rows at which that made a difference.
    """

    def __init__(self, spec: RuleSpec) -> None:
        self._spec, self._reads_age = spec, AGE_FIELD in spec.fields
        self._names = ["published_at" if name == AGE_FIELD else name for name in spec.fields]
        self._reader, self.changes = ChangeReader(), ChangeLog()
        self._version: object = None
        self._rows, self._minute = 0, 0.0
        self.rule: Rule | None = None

    def at(self, catalogue: Catalogue, minute: float) -> Rule:
        if self.rule is None or self._rows != catalogue.rows or (self._reads_age and minute != self._minute):
            self._edited_rows(catalogue)
            self.rule = self._compiled(catalogue, minute)
        while self._version != catalogue.version:
            if (rows := self._edited_rows(catalogue)) is None:
                self.rule = self._compiled(catalogue, minute)
            elif len(rows):
                self._patch(
                    self.rule, rows, Rule.of(self._spec, CandidateTable(catalogue, rows, {}, {}), minute)
                )
            # Compiling may take a field's percentiles anew, which is one more change.
            if not self._reader.is_behind:
                self._version = catalogue.version
        return self.rule

    def _edited_rows(self, catalogue: Catalogue) -> Ints | None:
        # A rare field's column lasts for as long as it is held.
        self._fields = [catalogue.field(name) for name in self._names]
        logs = [field.changes for field in self._fields]
        return self._reader.changed_rows([*logs, catalogue.changes] if self._reads_age else logs)

    def _patch(self, rule: Rule, rows: Ints, part: Rule) -> None:
        for name, new in _arrays_of(part).items():
            whole = getattr(rule, name)
            self.changes.note(rows[_differing(whole[rows], new)].tolist())
            whole[rows] = new

    def _compiled(self, catalogue: Catalogue, minute: float) -> Rule:
        """The old rule if it is still right. Otherwise a new one, since a request may still hold the old."""
        rule, count = Rule.of(self._spec, catalogue, minute), self.changes.count
        self._rows, self._minute = catalogue.rows, minute
        for name, new in _arrays_of(rule).items():
            old = getattr(self.rule, name, None)
            if old is None or old.shape != new.shape:
                self.changes.note_all()
            else:
                self.changes.note_many(_differing(old, new))
        return self.rule if self.rule and count == self.changes.count else rule


def _arrays_of(rule: Rule) -> dict[str, np.ndarray]:
    return {name: value for name, value in vars(rule).items() if isinstance(value, np.ndarray)}


def _differing(old: np.ndarray, new: np.ndarray) -> Ints:
    return np.flatnonzero(old != new if old.ndim == 1 else (old != new).any(axis=1))
