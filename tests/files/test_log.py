import json
import random

import pytest

from slatepace.files.log import Log, open_log, open_topic
from slatepace.schemas.inputs import Event, Item, Request

HEADER = "user_id,item_id,type,timestamp\n"


def test_files_in_any_order_merge_as_a_stable_sort_does(save):
    time = random.Random(0).randrange
    events = [Event(user_id="u", item_id=str(n), type="click", timestamp=time(50)) for n in range(3000)]
    requests = [Request(request_id=str(n), user_id="u", timestamp=time(50) or None) for n in range(300)]
    files = [
        save(HEADER + "".join(f"u,{e.item_id},click,{e.timestamp}\n" for e in events[:1500])),
        save("\n".join(event.model_dump_json() for event in events[1500:]), "more.jsonl"),
    ]
    asked = save("\n".join(request.model_dump_json() for request in requests), "requests.jsonl")
    expected = sorted(events + requests, key=lambda m: 1e9 if m.timestamp is None else m.timestamp)
    for log in (open_log(files, requests=asked), Log.of(requests + events)):
        assert list(zip(log.messages(), log.messages(), strict=True)) == [(m, m) for m in expected]
        assert list(log.events()) == [m for m in expected if isinstance(m, Event)]
        assert list(log.requests()) == [m for m in expected if isinstance(m, Request)]


def test_identical_rows_are_two_events(save):
    events = list(open_log([save(HEADER + "u,i,click,1\n" * 2)]).events())
    assert [event.event_id for event in events] == [None, None]


def test_a_request_comes_back_whole(save, mapping):
    given = {
        "request_id": 1,
        "user_id": "u",
        "candidates": ["a", {"item_id": "b", "score": float("inf")}],
        "filter": {"tags": "x", "value": {"not": 3}},
        "history": [],
        "events": [{"item_id": "a", "type": "click", "timestamp": 1}],
    }
    assert list(open_topic("requests", save(json.dumps(given)), mapping())) == [Request(**given)]


def test_flags_name_columns_in_whichever_file_has_them(save, mapping):
    events, items = save("who,film,at,type\nu,7,1,x\n"), save("id,genres\n7,a|b\n", "items.csv")
    columns = ["user_id=who", "item_id=film", "item_id=id", "timestamp=at", "tags=genres"]
    flags = mapping('set.type = "view"\ncolumns.user_id = "film"', columns=columns, sets=["type=purchase"])
    log = open_log([events], items, mapping=flags)
    assert list(log.events()) == [Event(user_id="u", item_id="7", type="purchase", timestamp=1)]
    assert log.items == [Item(item_id="7", tags=["a", "b"])]


def test_filters_cases_values_and_units(save, mapping):
    rows = ["u,a,VIEW,5,2,dk", "u,b,add,6,,DK", "u,c,view,7,90,DK", "u,d,view,8,1,SE", "bot7,e,view,9,1,DK"]
    log = open_log(
        [save("user_id,item_id,action,timestamp,seconds,Country\n" + "\n".join(rows))],
        mapping=mapping("""
            columns = { type = "action", dwell_ms = "seconds" }
            where = { country = ["DK", "NO"], user_id = { pattern = "^(?!bot)" } }
            values.type = { add = "favorite" }
            units.dwell_ms = "s"
            case = [
                { where.seconds.gte = 60, set.type = "complete" },
                { where.seconds.gte = 1, set.type = "skip" },
            ]
        """),
    )
    found = [(event.item_id, event.type, event.dwell_ms) for event in log.events()]
    assert found == [("a", "skip", 2000), ("b", "favorite", None), ("c", "complete", 90_000)]


LISTS = """
columns.request_id = "#row"
format.list_separator = " "

[[requests]]
columns.candidates = "shown"

[[events]]
columns.item_id = "shown"
each = ["item_id"]
positions = true
set.type = "impression"
delay = "1s"

[[events]]
columns = { item_id = "read", dwell_ms = "ms" }
each = ["item_id", "dwell_ms"]
set.type = "click"
delay = "2s"
"""


def test_a_row_of_lists_is_a_request_its_impressions_and_its_clicks(save, mapping):
    path = save("user_id,timestamp,shown,read,ms\nu,10,a b,b,700\nv,20,c,,\nw,30,d e,d e,5\n", "log.csv")
    log = open_log([path], mapping=mapping(LISTS))
    first, second = (
        {"user_id": user, "request_id": f"log.csv:{line}"} for user, line in (("u", 2), ("v", 3))
    )
    assert list(log.messages()) == [
        Request(**first, timestamp=10, candidates=["a", "b"]),
        Event(**first, timestamp=11, type="impression", item_id="a", position=1),
        Event(**first, timestamp=11, type="impression", item_id="b", position=2),
        Event(**first, timestamp=12, type="click", item_id="b", dwell_ms=700),
        Request(**second, timestamp=20, candidates=["c"]),
        Event(**second, timestamp=21, type="impression", item_id="c", position=1),
    ]
    [letter] = log.dead_letters
    assert letter.offset == 4
    assert "differ in length" in letter.reason
    assert list(open_topic("requests", path, mapping(LISTS)))[:2] == list(log.requests())


def test_the_latest_update_of_an_item_wins_else_its_last_row(save):
    items = save("item_id,title,updated_at\na,new,20\na,old,10\nb,first,\nb,last,\n", "items.csv")
    log = open_log([save(HEADER + "u,a,click,1\n")], items)
    assert [item.title for item in log.item_versions] == ["first", "last", "old", "new"]
    assert {item.item_id: item.title for item in log.items} == {"a": "new", "b": "last"}


def test_event_rows_give_an_item_a_version_at_each_change(save, mapping):
    rows = ["u,a,click,40,Mug,3", "u,a,click,10,Cup,2", "u,a,click,20,Cup,2", "u,a,click,30,,3"]
    events = save("user_id,item_id,type,timestamp,name,price\n" + "\n".join(rows))
    drawn = mapping('items = [{ columns = { title = "name", value = "price" } }]')
    log = open_log([events], save("item_id,author\na,ann\n", "items.csv"), mapping=drawn)
    found = [(item.updated_at, item.title, item.value, item.author) for item in log.item_versions]
    assert found == [
        (None, None, None, "ann"),
        (10, "Cup", 2, "ann"),
        (30, "Cup", 3, "ann"),
        (40, "Mug", 3, "ann"),
    ]
    assert list(open_topic("items", events, drawn)) == [
        Item(item_id="a", title="Mug", value=3, updated_at=40)
    ]


@pytest.mark.parametrize(("encoding", "padding"), [("utf-8", 1), ("utf-8", 30), ("utf-16", 30)])
def test_padding_with_nul_leaves_other_text_as_it_is(tmp_path, encoding, padding):
    lines = ["user_id,item_id,type,timestamp", "zoë,tea,click,2024-03-24", "ann,jam{},click,2024-03-25"]
    (path := tmp_path / "events.csv").write_text("\n".join(lines).format("\0" * padding), encoding)
    assert next(open_log([path]).events()).user_id == "zoë"
