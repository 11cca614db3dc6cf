"""Every feature of a request, as the policy and the request's fields that call for it."""

from collections.abc import Callable
from typing import NamedTuple

from feature_shop import FAVOURITES, ITEMS, NOW


class Feature(NamedTuple):
    """What sets a request apart from a plain one.

    Attributes:
        policy, request: Their keys.
        shows: Whether an answer shows that the feature was at work.
        fields: Those that listed candidates bring. Without `score`, the plain request's have none either.
        users: The start of their ids.
        model: The shop's attribute that names it.
        slates: How many plain requests it is set against.
        updates: Whether an item is updated before each request, in the time that is counted.
        is_dear: Whether to make do with a few requests.
    """

    policy: dict = {}  # noqa: RUF012
    request: dict = {}  # noqa: RUF012
    shows: Callable[[dict], object] = lambda answer: answer["items"]
    fields: tuple[str, ...] = ("score",)
    users: str = "u"
    model: str | None = None
    slates: int = 1
    updates: bool = False
    is_dear: bool = False

    @property
    def plain(self):
        return Feature(fields=("score",) if "score" in self.fields else ())

    @property
    def is_paced(self):
        return "campaign" in self.policy or any("scope" in rule for rule in self.policy.get("quota", ()))


def rules(section, *listed):
    return {section: [{"name": f"{section}-{number}"} | rule for number, rule in enumerate(listed)]}


def quotas(*listed, **more):
    return Feature(rules("quota", *listed), shows=lambda answer: answer["quotas"], **more)


def removal(cause, policy=None, **request):
    return Feature(policy or {}, request, lambda answer: cause in answer["removed"])


def boosts(*listed, **request):
    return Feature(rules("boost", *listed), request, lambda answer: answer["boosted"])


def scorer(model):
    return Feature(shows=lambda answer: answer["scored_by"] == "model", fields=(), model=model)


def tag(number):
    return {"match": {"tags": f"t{number}"}}


SHARE, PER_AUTHOR = tag(0) | {"min_share": 0.3}, {"per": "author", "max_count": 1}
DEAR = {"match": {"value": {"gte": 40}}, "max_count": 2, "hard": True}
CAMPAIGN = tag(1) | {"slots": 2_500_000, "starts_at": NOW, "ends_at": NOW + 3600}
CAP = {"match": {"value": {"gte": 0}}, "max_impressions": 1, "period": "7d"}
BY_COUNTRY = [tag(n % 20) | {"lift": 0.1, "when": {"country": f"country-{n % 50}"}} for n in range(200)]
ARMS = [
    {"name": "control", "share": 0.5},
    {"name": "new", "share": 0.5, "policy": rules("quota", SHARE)},
]
ROWS = [{"name": "top"}, *({"name": f"row-{n}", "filter": tag(n)["match"]} for n in range(4))]
EVENT = {"item_id": FAVOURITES[0], "type": "click", "timestamp": NOW}

FEATURES = {
    "a share": quotas(SHARE),
    "a hard maximum": quotas(DEAR),
    "one for each author": quotas(PER_AUTHOR),
    "no category twice in a run": quotas({"per": "categories", "max_count": 1, "within": 3}),
    "new items near the top": quotas({"match": {"item_age": {"lt": "2d"}}, "min_count": 1, "top": 3}),
    "a pin": quotas({"match": {"item_id": FAVOURITES[40:]}, "position": 4}),
    "a sum": quotas({"sum": "value", "max_total": 220, "top": 10}),
    "a sum that few slates of 40 meet": quotas({"sum": "value", "max_total": 200}),
    "three quotas": quotas(SHARE, PER_AUTHOR, DEAR),
    "quotas in conflict": quotas(*(tag(n) | {"min_share": 0.9} for n in range(3)), PER_AUTHOR, is_dear=True),
    "the paper's decoder": Feature({"decoder": "spdd-paper"} | rules("quota", SHARE)),
    "an exclusion": removal("exclude-0", rules("exclude", tag(2))),
    "a boost": boosts(tag(3) | {"lift": 0.3}),
    "a boost by percentile": boosts({"field": "value", "lift": 0.3}),
    "200 rules with conditions": boosts(*BY_COUNTRY, context={"country": "country-7", "age": 30}),
    "a filter": removal("filter", filter={"tags": {"not": "t4"}, "stock": {"gt": 0}}),
    "a filter on age": removal("filter", filter={"item_age": {"lt": "30d"}}),
    "500 excluded ids": removal("exclude", exclude=[f"i{n}" for n in range(0, ITEMS, ITEMS // 500)]),
    "hide_own": Feature({"hide_own": "seller"}),
    "a frequency cap": removal("frequency_cap-0", rules("frequency_cap", CAP)),
    "a traffic quota": quotas(tag(1) | {"scope": "traffic", "min_share": 0.15}),
    "a campaign": Feature(rules("campaign", CAMPAIGN), shows=lambda answer: answer["quotas"]),
    "floors for 40 brands": quotas({"per": "brand", "scope": "traffic", "min_share": 0.02}),
    "floors for 10,000 sellers": quotas({"per": "seller", "scope": "traffic", "min_share": 0.00002}),
    "exploration": Feature(
        {"new_items": {"explore_share": 1}},
        shows=lambda answer: any(item.get("propensity") for item in answer["items"]),
    ),
    "arms": Feature({"experiment": "shares", "arm": ARMS}, shows=lambda answer: answer["arm"]),
    "no tastes": Feature({"tastes": {"strength": 0}}, fields=()),
    "tastes in two more fields": Feature({"tastes": {"fields": ["brand", "seller"]}}, fields=()),
    "a user with a full record": Feature(fields=(), users="heavy"),
    "a history of 50": Feature(request={"history": FAVOURITES}, fields=()),
    "an anchor": removal("anchor", anchor=FAVOURITES[7])._replace(fields=()),
    "an event in the request": Feature(request={"events": [EVENT]}),
    "a page of five rows": Feature(request={"rows": ROWS}, shows=lambda answer: answer["rows"], slates=5),
    "why, for 10 items": Feature(
        rules("quota", SHARE), {"why": FAVOURITES[:10]}, lambda answer: answer["why"]
    ),
    "candidates' own fields": quotas(SHARE, PER_AUTHOR, fields=("score", "tags", "author")),
    "an update before each request": quotas(SHARE, DEAR, updates=True),
    "SASRec": scorer("sasrec"),
    "a scorer of one's own": scorer("own_scorer"),
    "a language model": scorer("language_model")._replace(is_dear=True),
}
