"""The three real logs, each with about 15% of its items tagged `promoted` by a hash of the id."""

import argparse
from pathlib import Path

from slatepace.backtest.recording import Recording
from slatepace.backtest.study import Study, split_time, visits_for
from slatepace.backtest.training import train_model
from slatepace.engine.hashing import stable_fraction
from slatepace.engine.models.settings import TrainSettings
from slatepace.files.log import open_log
from slatepace.files.mapping import load_mapping
from slatepace.files.models import load_model, save_model
from slatepace.schemas.inputs import Item
from slatepace.schemas.policy import Policy

ROOT = Path(__file__).parent.parent
LOGS = ("film", "retail", "news")
# Most lists in the news log hold fewer than ten articles.
SLATE = {"film": 10, "retail": 10, "news": 5}
TAGS = ("promoted", "second", "third")


def parser(description):
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("logs", nargs="*", default=list(LOGS), help=f"any of {', '.join(LOGS)}")
    flags.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    flags.add_argument(
        "--news",
        type=Path,
        help="the EB-NeRD demo (recsys.eb.dk) as behaviors_train, behaviors_val and history_train.parquet; "
        "without it, the small sample in --data",
    )
    flags.add_argument("--out", type=Path, default=ROOT / "build" / "benchmarks", help="results and models")
    flags.add_argument("--requests", type=int, default=3000)
    flags.add_argument("--validation", action="store_true", help="leave the test period out, for tuning")
    return flags


def sources(name, flags):
    """The log's event files, its catalogue if it has one, and its mapping."""
    film, news = flags.data / "movielens-small", sorted((flags.data / "ebnerd-sample").glob("*.parquet"))
    if flags.news:
        news = [
            flags.news / f"{part}.parquet" for part in ("behaviors_train", "behaviors_val", "history_train")
        ]
    events, items, mapping = {
        "film": ([film / "ratings.csv"], film / "movies.csv", "movielens"),
        "retail": ([flags.data / "online-retail" / "transactions.csv.gz"], None, "retail"),
        "news": (news, None, "ebnerd"),
    }[name]
    return events, items, ROOT / "examples" / "mappings" / f"{mapping}.toml"


def read(name, flags):
    events, items, mapping = sources(name, flags)
    log = open_log(events, items, None, load_mapping(mapping))
    versions = log.item_versions or [Item(item_id=each) for each in sorted({e.item_id for e in log.events()})]
    for item in versions:
        item.tags = [tag for tag in TAGS if stable_fraction(tag, item.item_id) < 0.15]
    log.item_versions, log.items = versions, list({item.item_id: item for item in versions}.values())
    return log


def setup(name, flags, **settings):
    """The log, the study's settings, and a model trained before its split (kept in --out)."""
    log, settings = read(name, flags), {"k": SLATE[name], "max_requests": flags.requests} | settings
    if flags.validation:
        settings["until"] = split_time(log, Study(), None)
    split = split_time(log, Study(**settings), None)
    path = flags.out / f"{name}-until-{split:.0f}.safetensors"
    if not path.exists():
        flags.out.mkdir(parents=True, exist_ok=True)
        save_model(path, train_model(log, TrainSettings(), until=split))
    return log, Study(split=split, **settings), load_model(path)


def promoting(share=0.3, **keys):
    quota = {"name": "promoted", "match": {"tags": "promoted"}, "min_share": share}
    return Policy.model_validate({"quota": [quota]} | keys)


def replayed(log, study, model, variants, watch=None):
    """Puts the test period's requests to each policy."""
    visits, recording = visits_for(log, study, model.card.positive_types)[1], Recording(variants, watch)
    recording.run(log, model, visits)
    return visits, recording
