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
        self.spec, self._reads_age = spec, AGE_FIELD in spec.fields
        self._names = ["published_at" if name == AGE_FIELD else name for name in spec.fields]
        self._reader, self.changes = ChangeReader(), ChangeLog()
        self._version: object = None
        self._rows, self._minute = 0, 0.0
        self.rule: Rule | None = None

    def at(self, catalogue: Catalogue, minute: float) -> Rule:
        if self.rule is None or self._rows != catalogue.rows or (self._reads_age and minute != self._minute):
            self.rule = self._compiled(catalogue, minute)
            self._edited_rows(self.rule, catalogue)
        while self._version != (version := catalogue.version):
            if (rows := self._edited_rows(self.rule, catalogue)) is None:
                self.rule = self._compiled(catalogue, minute)
            elif len(rows):
                part = type(self.rule)(self.spec, CandidateTable(catalogue, rows, {}, {}), minute)
                self._patch(self.rule, rows, part)
            # Compiling may take a field's percentiles anew, which is one more change.
            if not (self.rule.reads_percentiles and self._reader.is_behind):
                self._version = version
        return self.rule

    def _edited_rows(self, rule: Rule, catalogue: Catalogue) -> Ints | None:
        # A rare field's column lasts for as long as it is held.
        self._fields = [catalogue.field(name) for name in self._names]
        logs = [field.changes for field in self._fields]
        if rule.reads_percentiles:
            logs += [field.rankings for field in self._fields]
        return self._reader.changed_rows([*logs, catalogue.changes] if self._reads_age else logs)

    def _patch(self, rule: Rule, rows: Ints, part: Rule) -> None:
        for name, new in _arrays_of(part).items():
            whole = getattr(rule, name)
            if len(differing := _differing(whole[rows], new)):
                self.changes.note(rows[differing].tolist())
                whole[rows] = new

    def _compiled(self, catalogue: Catalogue, minute: float) -> Rule:
        """The old rule, overwritten, so that its sets last; or a new one if the old cannot be overwritten."""
        rule, count = Rule.of(self.spec, catalogue, minute), self.changes.count
        is_other_minute = self._reads_age and minute != self._minute
        self._rows, self._minute = catalogue.rows, minute
        old, new = _arrays_of(self.rule) if self.rule else {}, _arrays_of(rule)
        if self.rule is None or any(old[name].shape != new[name].shape for name in new):
            self.changes.note_all()
            return rule
        for name in new:
            self.changes.note_many(_differing(old[name], new[name]))
        # An earlier request of the batch may still hold the rule as of its own minute.
        if is_other_minute and count != self.changes.count:
            return rule
        for name in new:
            old[name][:] = new[name]
        vars(self.rule).update(vars(rule) | old)
        return self.rule


def _arrays_of(rule: Rule) -> dict[str, np.ndarray]:
    return {name: value for name, value in vars(rule).items() if isinstance(value, np.ndarray)}


def _differing(old: np.ndarray, new: np.ndarray) -> Ints:
    return (old != new if old.ndim == 1 else (old != new).any(axis=1)).nonzero()[0]
