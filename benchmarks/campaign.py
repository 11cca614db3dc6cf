"""A campaign on the news log's own requests, over two workers and a kill -9. It needs --news."""

import tempfile

from real_logs import ROOT, parser
from slatepace.engine.hashing import stable_fraction
from slatepace.files.log import open_log
from slatepace.files.mapping import load_mapping
from slatepace.schemas.inputs import Request
from support import campaign
from support.cluster import Bus, scratch_broker

DAY, DAYS_BEFORE, DAYS = 86_400, 2, 3


def main():
    options = parser(__doc__)
    options.add_argument("--slots", type=int, default=7500)
    flags = options.parse_args()
    mapping = load_mapping(ROOT / "examples" / "mappings" / "ebnerd.toml")
    log = open_log([flags.news / "behaviors_train.parquet"], None, None, mapping)
    logged = [message for message in log.messages() if type(message) is Request]
    start = logged[0].timestamp + DAYS_BEFORE * DAY
    requests = [
        {"request_id": each.request_id, "user_id": each.user_id, "timestamp": each.timestamp}
        | {"k": 5, "candidates": each.candidates.ids}
        for each in logged
        if each.timestamp < start + DAYS * DAY
    ]
    ids = sorted({item_id for request in requests for item_id in request["candidates"]})
    items = [
        {"item_id": each, "tags": ["promoted"] * (stable_fraction("promoted", each) < 0.15)} for each in ids
    ]
    rule = {"name": "spring", "match": {"tags": "promoted"}, "slots": flags.slots, "max_share": 0.4}
    rule |= {"starts_at": start, "ends_at": start + DAYS * DAY}
    with (
        scratch_broker() as broker,
        tempfile.TemporaryDirectory() as folder,
        Bus(broker.address, folder) as bus,
    ):
        found = campaign.run(bus, items, requests, rule, step=600, pause=0.1)
    print(f"{len(requests):,} requests; {found.slots[-1]:,.0f} of {flags.slots:,} slots delivered")
    print(f"most in one slate: {found.most_in_slate}; last outcome: {found.last_outcome}")
    for name, goal in (("the plan", found.plan), ("an even share of the real traffic", found.hindsight)):
        print(f"against {name}, at each tenth:", *(f"{gap:+.1%}" for gap in found.slots / goal - 1))


if __name__ == "__main__":
    main()
