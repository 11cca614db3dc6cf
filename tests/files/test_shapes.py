"""Files of other shapes than a header and a row for each message."""

import io
import json
import re
import tomllib
from datetime import timedelta

import polars as pl
import pytest

from slatepace.files.log import open_log, open_topic
from slatepace.schemas.errors import FileError
from slatepace.schemas.inputs import Event, Item, Request

HEADER = "user_id,item_id,type,timestamp\n"
ROWS = [
    {"user_id": "ann", "item_id": "007", "type": "like", "timestamp": 1_600_000_000},
    {"item_id": "b", "type": "view", "timestamp": 1_600_000_060},
]
EVENTS = [Event(**{"user_id": None} | row) for row in ROWS]
TEXT = "ann,007,like,1600000000\nNULL,b,view,1600000060\n"


@pytest.mark.parametrize(
    "content",
    [
        (HEADER + TEXT).replace(",", "::"),
        (HEADER + TEXT).replace(",", " "),
        (HEADER + TEXT).replace(",", "   "),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2).encode("utf-16"),
        "\n".join(map(json.dumps, ROWS)),
        json.dumps(ROWS[0]).replace("user_id", "userId") + "\n" + json.dumps(ROWS[1] | {"user_id": None}),
    ],
    ids=range(7),
)
def test_other_delimiters_json_arrays_and_guests_without_a_key(save, content):
    log = open_log([save(content, "log.txt")])
    assert (list(log.events()), log.dead_letters) == (EVENTS, [])


@pytest.mark.parametrize("delimiter", [",", "\t", "::", " "])
def test_a_file_with_no_header(save, mapping, delimiter):
    path = save(TEXT.replace(",", delimiter))
    with pytest.raises(FileError, match=r"format\.header"):
        open_log([path])
    named = mapping('format.header = ["user_id", "item_id", "type", "timestamp"]')
    log = open_log([path], save("item_id,title,tags,author\nb,Bun,,\n", "items.csv"), mapping=named)
    assert (list(log.events()), log.items) == (EVENTS, [Item(item_id="b", title="Bun")])


def test_each_file_can_have_its_own_header(save, mapping):
    named = mapping("""[format.header]
        "log-*.dat" = ["user_id", "item_id", "type", "timestamp"]
        "films.dat" = ["item_id", "title"]""")
    films = save("b::Up, Up: Away\n", "films.dat")
    log = open_log([save(TEXT.replace(",", "::"), "log-1.dat")], films, mapping=named)
    assert (list(log.events()), log.items) == (EVENTS, [Item(item_id="b", title="Up, Up: Away")])


def test_a_dotted_path_reads_a_nested_field(save, mapping):
    rows = [row | {"item_id": None, "data": {"Product": {"sku": row["item_id"]}}} for row in ROWS]
    pl.DataFrame(rows).write_parquet(parquet := io.BytesIO())
    cells = pl.DataFrame([row | {"data": json.dumps(row["data"])} for row in rows]).write_csv()
    for content in (json.dumps(rows), parquet.getvalue(), cells):
        path = save(content)
        assert (
            list(open_log([path], mapping=mapping(columns=["item_id=data.product.sku"])).events()) == EVENTS
        )
        with pytest.raises(FileError, match=r"no column 'data\.product\.id'"):
            open_log([path], mapping=mapping(columns=["item_id=data.product.id"]))


def test_each_object_of_a_nested_list_is_an_event(save, mapping):
    steps = [{"sku": 4, "at": 1_600_000_000}, {"sku": 5, "at": 1_600_000_009}]
    rule = """[[events]]
        columns = { item_id = "steps.sku", timestamp = "steps.at" }
        each = ["item_id", "timestamp"]
        set.type = "view\""""
    log = open_log([save(json.dumps({"user_id": "u", "steps": steps}))], mapping=mapping(rule))
    assert [(int(e.item_id), e.timestamp) for e in log.events()] == [(s["sku"], s["at"]) for s in steps]


SCORES = "request_id,user_id,item_id,score\nq1,ann,a,0.5\nq2,bob,a,2\nq1,ann,b,-1\nq2,bob,c,high\nq1,ann,c,\n"
SCORED = [
    Request(
        request_id="q1",
        user_id="ann",
        candidates=[{"item_id": "a", "score": 0.5}, {"item_id": "b", "score": -1}, "c"],
    ),
    Request(request_id="q2", user_id="bob", candidates=[{"item_id": "a", "score": 2}]),
]


def test_rows_of_scores_are_gathered_into_requests(save, mapping):
    requests = open_topic("requests", save(SCORES))
    assert list(requests) == SCORED
    assert [(letter.offset, "score" in letter.reason) for letter in requests.dead_letters] == [(5, True)]
    renamed = save(SCORES.replace("score", "prediction"))
    with pytest.raises(FileError, match=r"--column candidates\.score="):
        open_topic("requests", renamed)
    assert list(open_topic("requests", renamed, mapping(columns=["candidates.score=prediction"]))) == SCORED


def test_the_keys_of_listed_candidates_can_be_named(save, mapping):
    path = save(json.dumps({"request_id": "q2", "user_id": "bob", "candidates": [{"sku": "a", "p": 2}]}))
    with pytest.raises(FileError, match=r"--column candidates\.item_id="):
        open_topic("requests", path)
    named = mapping(columns=["candidates.item_id=sku", "candidates.score=p"])
    assert list(open_topic("requests", path, named)) == SCORED[1:]


def test_dotted_targets_fill_the_context_and_a_candidates_own_fields(save, mapping):
    text = "request_id,user_id,land,years,item_id,score,labels\nq,,DK,12,a,1,adult|new\nq,,DK,12,b,2,\n"
    columns = ["context.country=land", "context.age=years", "candidates.tags=labels"]
    meant = {
        "request_id": "q",
        "user_id": None,
        "context": {"country": "DK", "age": 12, "app": "tv"},
        "candidates": [{"item_id": "a", "score": 1, "tags": ["adult", "new"]}, {"item_id": "b", "score": 2}],
    }
    [request] = open_topic("requests", save(text), mapping(columns=columns, sets=["context.app=tv"]))
    assert request == Request(**meant)
    assert "adult" in request.model_dump_json()
    assert list(open_topic("requests", save(json.dumps(meant)))) == [request]


def test_a_misspelt_filter_is_not_ignored(save):
    with pytest.raises(FileError, match="'filters'; did you mean 'filter'"):
        open_topic("requests", save('{"request_id": 1, "user_id": "u", "filters": {"tags": "kids"}}'))


def test_the_lines_of_a_basket_are_not_retries(save):
    rows = ["ann,a,purchase,1,o1", "ann,b,purchase,1,o1", "ann,b,purchase,9,o1", "bob,c,purchase,9,o1"]
    files = [
        save(HEADER.replace("\n", ",event_id\n") + "\n".join(part), f"{number}.csv")
        for number, part in enumerate((rows[:1], rows[1:]))
    ]
    first, second, retry, other = (event.event_id for event in open_log(files).events())
    assert first != second == retry
    assert other == "o1"


def test_a_teams_own_event_types_get_one_message_whose_lines_mend_it(save, mapping):
    path = save(HEADER + "u,a,view,1\n" + "u,a,Add To Bag,2\n" * 3 + "u,a,checkout,3\nu,a,ping,4\n")
    with pytest.raises(FileError, match=r'"add to bag" \(3\), "checkout" \(1\)') as refusal:
        open_log([path], mapping=mapping('where.type.not = "ping"'))
    lines = str(refusal.value).split("\n", 1)[1].replace("...", "favorite")
    assert len(tomllib.loads(lines)["values"]["type"]) == 2
    log = open_log([path], mapping=mapping(lines))
    assert [event.type for event in log.events()] == ["view", *["favorite"] * 4]
    assert [("ping" in each.reason, "values.type" in each.reason) for each in log.dead_letters] == [
        (True, True)
    ]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_a_parquet_duration_keeps_its_own_unit(save, mapping, unit):
    lengths = pl.Series("dwell_ms", [timedelta(seconds=2.5), timedelta(days=1)], pl.Duration(unit))
    pl.DataFrame(ROWS).with_columns(lengths).write_parquet(parquet := io.BytesIO())
    log = open_log([save(parquet.getvalue())], mapping=mapping('units.dwell_ms = "s"'))
    assert [event.dwell_ms for event in log.events()] == [2500, 86_400_000]


@pytest.mark.parametrize("delimiter", ["\t", "|", ",", ";"])
@pytest.mark.parametrize("between", [0, 3])
def test_two_stray_quotes_swallow_no_rows(save, delimiter, between):
    titles = ['"Open sesame', *["Plain"] * between, 'Ruler 12"', "Last"]
    rows = [("item_id", "title", "author"), *((str(n), title, "x") for n, title in enumerate(titles))]
    catalogue = open_topic("items", save("\n".join(map(delimiter.join, rows))))
    refused = [(letter.offset, "quote" in letter.reason) for letter in catalogue.dead_letters]
    assert refused == ([(2, True)] if delimiter in ",;" else [])
    assert [item.title for item in catalogue] == titles[len(refused) :]


def test_a_cell_of_several_lines_is_kept_whole_in_a_dead_letter(save):
    record = 'b,"One, two\n\nthree, four",dear'
    catalogue = open_topic("items", save(f'item_id,title,value\na,"Yes, no\nup, down",1\n{record}\nc,,2'))
    assert [item.title for item in catalogue] == ["Yes, no\nup, down", None]
    assert [(letter.offset, letter.original) for letter in catalogue.dead_letters] == [(4, record)]


@pytest.mark.parametrize(
    ("cell", "meant"),
    [
        ("['Salt, fine', \"Cook's\"]", ["Salt, fine", "Cook's"]),
        ("['jazz' 'free form'\n 'it\\'s']", ["jazz", "free form", "it's"]),
        ("[ 3 14 15]", [3, 14, 15]),
        ("('jazz', 'folk')", ["jazz", "folk"]),
        ("{'jazz', 'folk'}", ["jazz", "folk"]),
        ('{jazz,"free, form",NULL,two words}', ["jazz", "free, form", "two words"]),
        ('{"free form",jazz}', ["free form", "jazz"]),
        ("{}", []),
        ("[jazz, free form]", ["jazz", "free form"]),
        ("['a|b', 'c']", ["a|b", "c"]),
        ("[new]|[sale]", ["[new]", "[sale]"]),
    ],
)
def test_lists_as_other_tools_write_them(save, cell, meant):
    [item] = open_topic(
        "items", save(pl.DataFrame({"item_id": ["a"], "tags": cell, "moods": cell}).write_csv())
    )
    assert item.tags == list(map(str, item.moods)) == list(map(str, meant))


@pytest.mark.parametrize("write", [json.dumps, lambda rows: pl.DataFrame(rows).write_ndjson()])
def test_paths_of_categories_are_flattened(save, write):
    [item] = open_topic("items", save(write([{"item_id": 1, "categories": [["A", "B"], ["A", "C"]]}])))
    assert item.categories == ["A", "B", "C"]


def test_words_for_null_are_empty_in_own_fields_but_na_can_be_a_code(save):
    text = "item_id,maker,land\na,acme,DK\nb,NULL,NA\nc,NA,\\N\nd,nan,#N/A\n"
    found = [item.model_extra for item in open_topic("items", save(text))]
    assert found == [{"maker": "acme", "land": "DK"}, {"land": "NA"}, {}, {}]


def test_numbers_in_exponent_form_are_read_unless_digits_were_lost(save):
    ids = [f"{4711:.18e}", "1e+05", "12e34", "1.23457e+11", "4.5E+12", f"{2**60 + 1:.18e}"]
    catalogue = open_topic("items", save("item_id,size\n" + "".join(f"{each},{0.25:.6e}\n" for each in ids)))
    assert [(item.item_id, item.size) for item in catalogue] == [
        (i, 0.25) for i in ("4711", "100000", "12e34")
    ]
    assert ["rounded" in letter.reason for letter in catalogue.dead_letters] == [True] * 3


def test_names_and_values_stay_text_in_sql(save, mapping):
    odd = 'it\'s "odd"; -- {} ? $1 \\'
    path = save(json.dumps({"item_id": odd, odd: odd, "a/b~": 1}), "it's [1]*.jsonl")
    [item] = open_topic("items", path, mapping(sets=[f"author={odd}"]))
    assert item == Item(item_id=odd, author=odd, **{odd: odd, "a/b~": 1})


def test_the_manuals_recipes_work(root, save, mapping):
    recipes = re.findall(
        r"```text\n(.*?)```.*?```toml\n(.*?)```", (root / "docs/files.md").read_text(), re.DOTALL
    )
    topics = ["events", "events", "events", "requests"]
    opened = [
        open_topic(t, save(text), mapping(toml)) for t, (text, toml) in zip(topics, recipes, strict=True)
    ]
    assert [each.dead_letters for each in opened] == [[]] * 4
    plain, nested, labelled, [request] = map(list, opened)
    assert [(event.user_id, event.item_id, event.rating) for event in plain] == [("7", "242", 3)]
    assert [(event.item_id, event.value) for event in nested] == [("mug", 4.5)]
    assert [(e.item_id, e.type) for e in labelled] == [
        ("N7", "impression"),
        ("N9", "impression"),
        ("N9", "click"),
    ]
    assert (request.candidates.ids, request.candidates.scores) == (["mug", "jam"], [0.9, 0.4])
