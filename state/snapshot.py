"""What every partition shares: the catalogue, the policies, the model, the fronts and the sums."""

from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np

from slatepace.agents.preference import Observation
from slatepace.agents.rulebook import Rulebook, covered_by
from slatepace.engine.arrays import Floats
from slatepace.engine.fronts.selection import PointSelector
from slatepace.engine.hashing import stable_fraction
from slatepace.engine.models.scorer import Model
from slatepace.engine.preference.objectives import OBJECTIVES
from slatepace.engine.preference.signals import depth_of
from slatepace.schemas.fields import POSITIVE_TYPES
from slatepace.schemas.inputs import Event, Item
from slatepace.schemas.learning import Guardrail
from slatepace.schemas.outputs import Front, front_key
from slatepace.schemas.policy import DEFAULT_SURFACE, Arm, Policy
from slatepace.state.catalogue import NAMED, Catalogue
from slatepace.state.fields import label_of
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.similar_items import SimilarItems
from slatepace.state.sums import Sums


def positive_types_of(policy: Policy, model: Model | None) -> frozenset[str]:
    return frozenset(policy.positive_types or (model.card.positive_types if model else POSITIVE_TYPES))


def arm_of(policy: Policy, user_id: str) -> Arm | None:
    if not policy.arm:
        return None
    place = stable_fraction(policy.experiment, user_id)
    for arm in policy.arm:
        place -= arm.share
        if place < 0:
            return arm
    return policy.arm[-1]


class Variant:
    """The policy of one surface, or of one arm on it."""

    def __init__(self, policy: Policy, arm: str | None = None) -> None:
        self.policy, self.arm, self.version = policy, arm, policy.resolved_version()
        # A policy can be edited and keep its version, so fronts are matched by content.
        self.digest = policy.digest()
        self.name = policy.name if arm is None else f"{policy.name}/{arm}"
        self.objectives = np.array([OBJECTIVES.index(name) for name in policy.objectives])
        self.rulebook = Rulebook(policy)
        self.menus: dict[tuple[str, bool], tuple[Front, list[int], PointSelector]] = {}
        self.tripped: tuple[Floats, list[Guardrail]] | None = None
        self.paces_traffic = any(quota.scope == "traffic" for quota in policy.quota)


class Snapshot:
    def __init__(self, model: Model | None = None) -> None:
        self.catalogue = Catalogue()
        self.sums = Sums(self.catalogue)
        self.fronts: dict[str, Front] = {}
        self.policies: dict[str, Policy] = {}
        self._variants: dict[str, dict[str | None, Variant]] = {}
        self._view: ItemArrays | None = None
        self.model = model
        self.put_policy(Policy())
        self.put_model(model)

    def put_item(self, item: Item) -> None:
        self.catalogue.put(item)

    def remove_item(self, item_id: str, updated_at: float | None = None) -> None:
        self.catalogue.remove(item_id, updated_at)

    def put_policy(self, policy: Policy) -> None:
        self.policies[policy.name] = policy
        arms = [Variant(policy.for_arm(arm), arm.name) for arm in policy.arm] or [Variant(policy)]
        self._variants[policy.name] = {variant.arm: variant for variant in arms}
        # An id that a rule names needs a row to match, even if it only ever comes as a candidate.
        for rule in (rule for arm in arms for rule in arm.policy.rules):
            if named := rule.match.get("item_id"):
                for item_id in (*(named.any_of or ()), *(named.none_of or ())):
                    self.catalogue.intern(label_of(item_id), NAMED)
        self._read_settings()

    def remove_policy(self, name: str) -> None:
        self.policies.pop(name, None)
        self._variants.pop(name, None)
        if name == DEFAULT_SURFACE:
            self.put_policy(Policy())

    def put_model(self, model: Model | None) -> None:
        self.model, self._view = model, None
        ids = model.scorer.items if model else ()
        self._known_rows = np.array([self.catalogue.intern(item_id) for item_id in ids], np.int64)
        self._newcomers = SimilarItems(self.catalogue, self._known_rows)
        self._read_settings()

    def _read_settings(self) -> None:
        main = self.policies[DEFAULT_SURFACE]
        self.signals = main.preferences.signals
        self.positive_types = positive_types_of(main, self.model)

    def put_front(self, front: Front) -> None:
        self.fronts[front.key] = front

    def put_sums(self, sums: Mapping[str, bytes]) -> None:
        self.sums.pending.update(sums)

    def refresh(self) -> None:
        """Rules see an edited item at once, but objectives see it, and the sums, only from here on."""
        deque(self.sums.refresh_in_steps(), 0)
        if self._view and self._view.is_old:
            self._view = None

    def refresh_in_steps(self) -> Iterator[None]:
        """As `refresh`, while requests go on with the old view until the new one has all that they used."""
        yield from self.sums.refresh_in_steps()
        if (old := self._view) and old.is_old:
            new = self._new_view()
            for _ in new.prepare_like(old):
                yield
                if self._view is not old or new.catalogue_version != self.catalogue.version:
                    return
            self._view = new

    @property
    def model_version(self) -> str | None:
        return self.model.scorer.version if self.model else None

    def _new_view(self) -> ItemArrays:
        return ItemArrays(
            self.catalogue, self.sums, self.model, self._known_rows, self._newcomers.neighbours()
        )

    @property
    def view(self) -> ItemArrays:
        if self._view is None or self._view.catalogue_version != self.catalogue.version:
            self._view = self._new_view()
        return self._view

    @property
    def variants(self) -> list[Variant]:
        return [variant for arms in self._variants.values() for variant in arms.values()]

    def variant_for(self, surface: str | None, user_id: str) -> Variant:
        """A surface with no policy of its own gets the default one."""
        policy = self.policies.get(surface or DEFAULT_SURFACE) or self.policies[DEFAULT_SURFACE]
        arm = arm_of(policy, user_id)
        return self._variants[policy.name][arm.name if arm else None]

    def current_front(self, group: str, variant: Variant) -> Front | None:
        front = self.fronts.get(front_key(group, variant.name))
        versions = variant.digest, self.model_version
        return front if front and (front.policy_digest, front.model_version) == versions else None

    def observe(self, event: Event) -> Observation:
        item = self.catalogue.get(event.item_id or "")
        depth = depth_of(event, item.duration_ms if item else None)
        return Observation(event, event.type in self.positive_types, depth, item.author if item else None)

    def match_counts(self, now: float) -> dict[str, int]:
        """How many items each quota could draw on."""
        catalogue = self.catalogue
        # Without listings the items may only ever come as candidates, so one that a rule names counts.
        exists = (
            catalogue.members() if catalogue.has_listings else np.arange(catalogue.rows) < len(catalogue.ids)
        )
        counts = {}
        for variant in self.variants:
            for quota in variant.policy.quota:
                matches = covered_by(quota, catalogue, now) & exists
                label = quota.name if variant.name == DEFAULT_SURFACE else f"{variant.name}/{quota.name}"
                counts[label] = int(matches.sum())
        return counts
