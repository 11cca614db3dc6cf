"""What a backtest finds, as `results.json` holds it. An estimate is [value, low, high], at 95%."""

from pydantic import BaseModel

from slatepace.backtest.intervals import Estimate
from slatepace.backtest.off_policy import OffPolicy
from slatepace.schemas.outputs import Front


class Measures(BaseModel):
    """The measures of a run of slates. One that the log cannot give is left out."""

    estimates: dict[str, Estimate]
    coverage: int
    by_position: dict[str, list[float]]


class Change(BaseModel):
    """What changes for one segment of users. Changes are relative: −0.03 is three percent fewer."""

    segment: str
    requests: int
    users: int
    hits_before: float
    hits_after: float
    hits: Estimate | None = None
    value: Estimate | None = None
    ndcg: Estimate | None = None
    too_little: str | None = None


class RuleCost(BaseModel):
    """What one rule costs against the same policy without it, on the `requests` that it applies to.

    Shares and `item_hits` are those of the items that it matches. A quota `binds` in the slates that would
    break it, and any other rule in those that it changes.
    """

    rule: str
    kind: str
    requests: int = 0
    share_before: float | None = None
    share_after: float | None = None
    item_hits_before: int | None = None
    item_hits_after: int | None = None
    binds: float = 0.0
    met: float = 1.0
    changes: list[Change] = []
    before: Measures | None = None
    after: Measures | None = None


class Contrast(BaseModel):
    """What changes from one whole policy to another."""

    before: str
    after: str
    changes: list[Change]


class Weaknesses(BaseModel):
    """Counts of what no slate could have got right. Each row of a page counts as a request."""

    outcomes: int
    unseen_in_training: int
    barred_by_repeat_rules: int
    otherwise_out_of_reach: int
    requests_with_no_choice: int
    requests_with_no_outcome: int
    short_slates: int


class Promise(BaseModel):
    """Mean lifts over the same slates without prices, among the requests that were promised one."""

    objective: str
    promised: float
    served: float
    slates: int


class Steadiness(BaseModel):
    """The share of a slate's items that change."""

    nudged: float
    opposite: float
    promises: list[Promise]


class CurvePoint(BaseModel):
    """One method at one level. `against_ours` is its NDCG minus ours, on the same requests."""

    level: float
    setting: str
    measures: Measures
    against_ours: Estimate | None


class Curve(BaseModel):
    """One method's points. `at_equal_exposure` is its mean NDCG minus ours, where the curves overlap."""

    method: str
    points: list[CurvePoint]
    at_equal_exposure: dict[str, Estimate | None] = {}


class Comparison(BaseModel):
    """The methods' trade-off curves for one quota, with the η chosen at each level."""

    quota: str
    level: float
    validation_requests: int
    test_requests: int
    eta: dict[float, float]
    curves: list[Curve]


class ExampleItem(BaseModel):
    title: str
    matches: bool
    taken: bool


class Example(BaseModel):
    request_id: str
    before: list[ExampleItem]
    after: list[ExampleItem]
    multipliers: list[float]


class Results(BaseModel):
    """The whole of `results.json`. `prices` has each rule's cost."""

    answer: str
    split: float
    k: int
    requests: int
    users: int
    requests_from: str
    model_version: str | None
    policy_version: str
    matching_items: dict[str, int]
    notes: list[str] = []
    prices: list[RuleCost] = []
    contrasts: list[Contrast] = []
    served: dict[str, Measures] = {}
    weaknesses: Weaknesses | None = None
    steadiness: Steadiness | None = None
    comparison: Comparison | None = None
    off_policy: dict[str, OffPolicy] = {}
    front: Front | None = None
    examples: list[Example] = []
