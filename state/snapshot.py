"""What every partition shares: the catalogue, the policies, the model, the fronts and the sums."""

from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np

from slatepace.engine.hashing import stable_fraction
from slatepace.engine.models.scorer import Model
from slatepace.schemas.errors import MessageError
from slatepace.schemas.fields import POSITIVE_TYPES
from slatepace.schemas.inputs import Item, ItemUpdate, Request
from slatepace.schemas.outputs import Front, front_key
from slatepace.schemas.policy import DEFAULT_SURFACE, Arm, Policy
from slatepace.schemas.rules import Campaign, RuleSpec
from slatepace.schemas.spelling import near_spelling
from slatepace.state.cache import Memoised
from slatepace.state.catalogue import NAMED, Catalogue
from slatepace.state.fields import label_of
from slatepace.state.item_arrays import ItemArrays
from slatepace.state.similar_items import SimilarItems
from slatepace.state.sums import Sums
from slatepace.state.traffic import COUNTS_PREFIX, PACE_PREFIX, Pace, Traffic
from slatepace.state.traffic_counts import quota_key


def positive_types_of(policy: Policy, model: Model | None) -> frozenset[str]:
    return frozenset(policy.positive_types or (model.card.positive_types if model else POSITIVE_TYPES))


def arm_of(policy: Policy, user_id: str) -> Arm | None:
    """The arm of the policy's experiment that a user is in."""
    if not policy.arm:
        return None
    place = stable_fraction(policy.experiment, user_id)
    for arm in policy.arm:
        place -= arm.share
        if place < 0:
            return arm
    return policy.arm[-1]


class Variant(Memoised):
    """The policy of one surface, or of one arm on it."""

    def __init__(self, policy: Policy, arm: str | None = None) -> None:
        super().__init__()
        self.policy, self.arm, self.version = policy, arm, policy.resolved_version()
        # A policy can be edited and keep its version, so fronts are matched by content.
        self.digest = policy.digest()
        self.name = policy.name if arm is None else f"{policy.name}/{arm}"
        # What each rule that is paced over traffic is counted under. Only a traffic quota is a variant's own.
        self.paced_keys = {campaign.name: Snapshot.campaign_key(campaign) for campaign in policy.campaign}
        for quota in (quota for quota in policy.quota if quota.scope == "traffic"):
            keys = quota.model_dump(mode="json", exclude_defaults=True)
            self.paced_keys[quota.name] = quota_key("" if quota.per else self.name, keys)


class Surface:
    """A policy as it was sent, with a variant for each arm that has what it takes from the `default` one."""

    def __init__(self, policy: Policy, default: Policy | None = None) -> None:
        self.policy = policy
        served = policy.under(default) if default and policy.name != DEFAULT_SURFACE else policy
        arms = [Variant(served.for_arm(arm), arm.name) for arm in policy.arm] or [Variant(served)]
        self.variants = {variant.arm: variant for variant in arms}

    def variant_for(self, request: Request) -> Variant:
        return self.variant_of(request.user_id or request.request_id)

    def variant_of(self, user_id: str) -> Variant:
        arm = arm_of(self.policy, user_id)
        return self.variants[arm.name if arm else None]


class Snapshot:
    """The shared state that `rank` reads. Only the agents and the topics that feed them change it."""

    def __init__(self, model: Model | None = None) -> None:
        self.catalogue = Catalogue()
        self.sums = Sums(self.catalogue)
        self.fronts: dict[str, Front] = {}
        self.traffic = Traffic()
        self.surfaces: dict[str, Surface] = {}
        self._items: ItemArrays | None = None
        self.model = model
        self.put_policy(Policy())
        self.put_model(model)

    def put_item(self, item: Item) -> None:
        self.catalogue.put(item)

    def update_item(self, update: ItemUpdate) -> None:
        if item := update.applied_to(self.catalogue.get(update.item_id)):
            self.put_item(item)

    def remove_item(self, item_id: str, updated_at: float | None = None) -> None:
        self.catalogue.remove(item_id, updated_at)
        if self.catalogue.has_many_to_free:
            self.refresh()

    def surface_of(self, policy: Policy) -> Surface:
        """The policy as it would be served here."""
        default = self.surfaces.get(DEFAULT_SURFACE)
        return Surface(policy, default.policy if default else None)

    def put_policy(self, policy: Policy) -> None:
        self.surfaces[policy.name.casefold()] = surface = self.surface_of(policy)
        if policy.name == DEFAULT_SURFACE:
            for name in self.surfaces.keys() - {DEFAULT_SURFACE}:
                self.surfaces[name] = self.surface_of(self.surfaces[name].policy)
        # An id that a rule names needs a row to match, even if it only ever comes as a candidate.
        for rule in (rule for variant in surface.variants.values() for rule in variant.policy.rules):
            if named := rule.match.get("item_id"):
                for item_id in (*(named.any_of or ()), *(named.none_of or ())):
                    self.catalogue.intern(label_of(item_id), NAMED)
        self._read_settings()

    def remove_policy(self, name: str) -> None:
        self.surfaces.pop(name.casefold(), None)
        if DEFAULT_SURFACE not in self.surfaces:
            self.put_policy(Policy())
        self._read_settings()

    def put_model(self, model: Model | None) -> None:
        self.model, self._items = model, None
        ids = model.scorer.items if model else ()
        self._known_rows = np.array([self.catalogue.intern(item_id) for item_id in ids], np.int64)
        self._similar = SimilarItems(self.catalogue, self._known_rows)
        self._read_settings()

    def _read_settings(self) -> None:
        main = self.surfaces[DEFAULT_SURFACE].policy
        self.signals = main.preferences.signals
        caps = (cap for variant in self.variants for cap in variant.policy.frequency_cap)
        self.longest_cap_period = max((cap.period for cap in caps), default=0.0)
        self.positive_types = positive_types_of(main, self.model)
        # Each paced rule by its key, with its JSON. Of campaigns that share a name, the first sets the terms.
        self.paced: dict[str, tuple[Variant, RuleSpec, str]] = {}
        for variant in sorted(
            self.variants, key=lambda each: (each.policy.name != DEFAULT_SURFACE, each.policy.name)
        ):
            for rule in (*variant.policy.quota, *variant.policy.campaign):
                if key := variant.paced_keys.get(rule.name):
                    self.paced.setdefault(key, (variant, rule, rule.model_dump_json(exclude_defaults=True)))
        self.impression_campaigns = [
            (key, variant, rule)
            for key, (variant, rule, _) in self.paced.items()
            if isinstance(rule, Campaign) and rule.impressions
        ]

    @staticmethod
    def campaign_key(campaign: Campaign) -> str:
        return f"campaign:{campaign.name}"

    def pace_of(self, key: str, rule: RuleSpec) -> Pace | None:
        """A pace from before the rule's start is that of an earlier campaign of the same name."""
        pace = self.traffic.paces.get(key)
        return pace if pace and (rule.starts_at is None or pace.solved_at >= rule.starts_at) else None

    def put_front(self, front: Front) -> None:
        self.fronts[front.key] = front

    def put_sums(self, sums: Mapping[str, bytes]) -> None:
        for key, value in sums.items():
            if key.startswith((COUNTS_PREFIX, PACE_PREFIX)):
                self.traffic.put(key, value)
            else:
                self.sums.pending[key] = value

    def refresh(self) -> None:
        """Takes new sums and edits into scores, objectives and percentiles. Rules see an edit at once."""
        deque(self._take_in_steps(), 0)
        if self._items and self._items.is_old:
            self._items = None
        self.catalogue.offer_freed_rows()

    def refresh_in_steps(self) -> Iterator[None]:
        """As `refresh`, while requests go on with the old arrays until the new ones are ready."""
        yield from self._take_in_steps()
        if (old := self._items) and old.is_old:
            new = self._new_items()
            for _ in new.prepare_like(old):
                yield
                if self._items is not old or new.rows != self.catalogue.rows:
                    return
            self._items = new
        self.catalogue.offer_freed_rows()

    def _take_in_steps(self) -> Iterator[None]:
        yield from self.sums.refresh_in_steps()
        if len(freed := self.catalogue.free_withdrawn(self.sums.clock, self._known_rows)):
            self.sums.forget(freed)
        yield from self.catalogue.rank_fields_in_steps()

    @property
    def model_version(self) -> str | None:
        return self.model.scorer.version if self.model else None

    def _new_items(self) -> ItemArrays:
        return ItemArrays(self.catalogue, self.sums, self.model, self._known_rows, self._similar.neighbours())

    @property
    def items(self) -> ItemArrays:
        if self._items is None or self._items.rows != self.catalogue.rows:
            self._items = self._new_items()
        return self._items

    @property
    def variants(self) -> list[Variant]:
        return [variant for surface in self.surfaces.values() for variant in surface.variants.values()]

    def surface_for(self, request: Request) -> Surface:
        """A surface with no policy of its own gets the default one."""
        return self.surfaces.get((request.surface or "").casefold()) or self.surfaces[DEFAULT_SURFACE]

    def variant_for(self, request: Request) -> Variant:
        return self.surface_for(request).variant_for(request)

    def check_surface(self, request: Request) -> None:
        """Refuses a misspelt surface, which would get the default policy and none of its own bans."""
        for part in (request, *(request.rows or ())):
            if (
                (name := part.surface)
                and name.casefold() not in self.surfaces
                and (meant := near_spelling(name, self.surfaces))
            ):
                raise MessageError(f"surface: {name!r} has no policy; did you mean {meant!r}?")

    def current_front(self, group: str, variant: Variant) -> Front | None:
        front = self.fronts.get(front_key(group, variant.name))
        versions = variant.digest, self.model_version
        return front if front and (front.policy_digest, front.model_version) == versions else None
