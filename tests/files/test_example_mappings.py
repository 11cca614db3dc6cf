"""The published logs, checked against counts that polars takes from the same files."""

import gzip
from collections import Counter

import polars as pl
import pytest

from slatepace.files.log import open_log
from slatepace.files.mapping import load_mapping


@pytest.fixture
def read(root):
    def opened(name, events, items=None):
        log = open_log(events, items, None, load_mapping(root / "examples" / "mappings" / f"{name}.toml"))
        assert log.dead_letters == []
        return log

    return opened


def test_movielens(read, data):
    ratings, movies = data / "movielens-small/ratings.csv", data / "movielens-small/movies.csv"
    log, stars = read("movielens", [ratings], movies), pl.read_csv(ratings)["rating"]
    expected = {"like": stars >= 4, "skip": stars <= 2, "view": (stars > 2) & (stars < 4)}
    assert Counter(event.type for event in log.events()) == {
        kind: rows.sum() for kind, rows in expected.items()
    }
    genres = pl.read_csv(movies)["genres"]
    assert ["|".join(item.categories) or "(no genres listed)" for item in log.items] == genres.to_list()


def test_retail(read, data, save):
    with gzip.open(data / "online-retail/transactions.csv.gz") as whole:
        path = save(b"".join(whole.readlines()[::20]))
    log = read("retail", [path])
    rows = pl.read_csv(path, infer_schema_length=None)
    rows = rows.filter(pl.col("UnitPrice") > 0, pl.col("StockCode").str.contains(r"^\d|^DCGS"))
    users = rows["CustomerID"].cast(int).cast(str)
    kinds = ["return" if invoice.startswith("C") else "purchase" for invoice in rows["InvoiceNo"]]
    found = Counter((event.user_id, event.item_id, event.type) for event in log.events())
    assert found == Counter(zip(users, rows["StockCode"], kinds, strict=True))
    latest = rows.sort("InvoiceDate", maintain_order=True).drop_nulls("CustomerID")
    prices = {item.item_id: item.value for item in log.items if item.value}
    assert prices == dict(latest.select("StockCode", "UnitPrice").iter_rows())
    assert all(item.title for item in log.items)


def test_ebnerd(read, data):
    paths = [data / "ebnerd-sample/behaviors.parquet", data / "ebnerd-sample/history.parquet"]
    log, (shown, history) = read("ebnerd", paths), map(pl.read_parquet, paths)
    assert Counter((event.type, event.request_id is None) for event in log.events()) == {
        ("impression", False): shown["article_ids_inview"].list.len().sum(),
        ("click", False): shown["article_ids_clicked"].list.len().sum(),
        ("click", True): history["article_id_fixed"].list.len().sum(),
    }
    assert sum(len(list(read("ebnerd", [path]).messages())) for path in paths) == len(list(log.messages()))
    row = shown.row(0, named=True)
    request, *impressions, click = (m for m in log.messages() if m.request_id == str(row["impression_id"]))
    listed = [str(article) for article in row["article_ids_inview"]]
    assert [c.item_id for c in request.candidates] == [event.item_id for event in impressions] == listed
    assert request.timestamp < impressions[0].timestamp < click.timestamp < request.timestamp + 0.003
    assert click.dwell_ms == 1000 * row["next_read_time"]


def test_open_bandit(read, data):
    path = data / "open-bandit/bts-men.csv.gz"
    log, rows = read("open-bandit", [path], data / "open-bandit/items-men.csv"), pl.read_csv(path)
    shown = [(e.user_id, e.position, e.propensity) for e in log.events() if e.type == "impression"]
    assert shown == [(None, *row) for row in rows.select("position", "propensity_score").iter_rows()]
    assert sum(event.type == "click" for event in log.events()) == rows["click"].sum()
    assert len(log.items) == rows["item_id"].n_unique()
