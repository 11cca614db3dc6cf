"""A file as people save it gives what the clean file gives, or says what is ambiguous."""

import gzip
import io
import json
import re
from datetime import UTC, datetime

import polars as pl
import pytest

from slatepace.files.log import open_log, open_topic
from slatepace.schemas.errors import FileError
from slatepace.schemas.inputs import Event, Item

CLEAN = """user_id,item_id,type,timestamp,value,group
17850,007,click,2020-01-02 10:00:00,1234.5,Zürich
,85123A,purchase,2020-01-25 11:30:00,-2.55,
17851,12,like,2020-03-04 00:00:00,,São Paulo
"""
ROWS = [
    {
        "user_id": "17850",
        "item_id": "007",
        "type": "click",
        "timestamp": 1577959200,
        "value": 1234.5,
        "group": "Zürich",
    },
    {"user_id": None, "item_id": "85123A", "type": "purchase", "timestamp": 1579951800, "value": -2.55},
    {"user_id": "17851", "item_id": "12", "type": "like", "timestamp": 1583280000, "group": "São Paulo"},
]
JSON_LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
SEMICOLONS = CLEAN.replace(",", ";")


def times(layout):
    return re.sub(r"2020[^,]+", lambda found: f'"{datetime.fromisoformat(found[0]):{layout}}"', CLEAN)


def parquet():
    frame = pl.DataFrame(ROWS).with_columns(
        pl.from_epoch("timestamp"), pl.col("user_id").cast(float).fill_null(float("nan"))
    )
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "quotes everywhere": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "header case": CLEAN.replace("user_id,item_id,type", " User ID ,itemId,TYPE"),
    "type case": CLEAN.replace("click", "Click"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "title": "Events, January to March, 2020\n\nsep=;\n" + SEMICOLONS,
    "header repeated": CLEAN + CLEAN.splitlines()[0],
    "float ids": re.sub(r"1785\d", r"\g<0>.0", CLEAN),
    "null words": CLEAN.replace("\n,", "\nNULL,").replace(",,", ",#N/A,"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "accounting": CLEAN.replace("1234.5", '"$1,234.50"').replace("-2.55", "(2.55)"),
    "day first": times("%d/%m/%Y %H:%M"),
    "month first": times("%m/%d/%y %I:%M %p"),
    "dotted dates": times("%d.%m.%Y %H:%M:%S"),
    "year first": times("%Y/%m/%d %H:%M"),
    "month names": times("%b %d, %Y %H:%M UTC"),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": JSON_LINES,
    "json lines, gzip": gzip.compress(JSON_LINES.encode()),
    "parquet": parquet(),
    "parquet, gzip": gzip.compress(parquet()),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_events(save, form):
    log = open_log([save(SAVED[form])])
    assert log.dead_letters == []
    assert list(log.events()) == [Event(**row) for row in ROWS]


def one_event(field, cell, delimiter=";"):
    row = {"user_id": "u", "item_id": "i", "type": "click", "timestamp": "1", field: cell}
    return f"{delimiter.join(row)}\n{delimiter.join(row.values())}\n"


def day(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("field", "cell", "setting", "meant"),
    [
        ("timestamp", "01/02/2020", 'format.dates = "day-first"', day(2020, 2, 1)),
        ("timestamp", "01/02/2020", 'format.dates = "month-first"', day(2020, 1, 2)),
        ("timestamp", "43832.5", 'format.times.timestamp = "spreadsheet"', day(2020, 1, 2, 12)),
        ("timestamp", "20200102", 'format.times.timestamp = "%Y%m%d"', day(2020, 1, 2)),
        ("timestamp", "20200102103000", 'format.times.timestamp = "%Y%m%d%H%M%S"', day(2020, 1, 2, 10, 30)),
        ("timestamp", "2000", 'format.times.timestamp = "epoch-s"', 2000),
        ("value", "1,234", 'format.decimal = ","', 1.234),
        ("value", "1,234", 'format.decimal = "."', 1234),
        ("value", "1.234", 'format.decimal = ","', 1234),
    ],
)
def test_an_ambiguous_column_names_the_setting_that_settles_it(save, mapping, field, cell, setting, meant):
    path = save(one_event(field, cell))
    with pytest.raises(FileError, match=f"line 2: {field} '{cell}'.*{setting.split()[0]}"):
        open_log([path])
    [event] = open_log([path], mapping=mapping(setting)).events()
    assert getattr(event, field) == meant


def test_a_late_row_settles_the_order_of_earlier_dates(save):
    text = one_event("timestamp", "01/02/2020") + "u;i;click;01/02/2020\n" * 2000 + "u;i;click;13/02/2020\n"
    assert next(open_log([save(text)]).events()).timestamp == day(2020, 2, 1)
    with pytest.raises(FileError, match=r"format\.dates"):
        open_log([save(text + "u;i;click;02/13/2020\n")])


def test_a_counter_is_not_mistaken_for_years(save):
    text = one_event("timestamp", "2000") + "u;i;click;5\n"
    assert [event.timestamp for event in open_log([save(text)]).events()] == [5, 2000]


@pytest.mark.parametrize(
    ("cell", "setting", "meant"),
    [
        ("2020-07-01 12:00", 'format.timezone = "Europe/Copenhagen"', day(2020, 7, 1, 10)),
        ("2020-07-01T12:00Z", 'format.timezone = "Europe/Copenhagen"', day(2020, 7, 1, 12)),
        ("1577959200000", "", day(2020, 1, 2, 10)),
        ("1577959200000000", 'format.times.timestamp = "epoch-us"', day(2020, 1, 2, 10)),
    ],
)
def test_times(save, mapping, cell, setting, meant):
    [event] = open_log([save(one_event("timestamp", cell))], mapping=mapping(setting)).events()
    assert event.timestamp == meant


@pytest.mark.parametrize("cell", ["10:30", "March", "2020-02-30", "Jan 5, 2020 10:00 XYZ", "soon"])
def test_part_of_a_time_is_not_filled_in(save, cell):
    with pytest.raises(FileError, match="no usable line; line 2: timestamp"):
        open_log([save(one_event("timestamp", cell))])


def test_another_encoding_can_be_named(save, mapping):
    path = save(one_event("group", "Москва").encode("cp1251"))
    [event] = open_log([path], mapping=mapping('format.encoding = "cp1251"')).events()
    assert event.group == "Москва"


def test_a_catalogue_keeps_lists_and_own_fields(save, mapping):
    text = (
        "item_id,title,categories,tags,available,Age Limit,zip,country,moods,is_new\n"
        '1,"Two\nlines, ""quoted""",a|b,"[""x"", 7]",no,12,0450,NA,calm|warm,TRUE\n'
        "2,None,,\"['y', 'z']\",,0.5,,,,\n"
    )
    first = {
        "title": 'Two\nlines, "quoted"',
        "categories": ["a", "b"],
        "tags": ["x", "7"],
        "available": False,
    }
    own = {"age_limit": 12, "zip": "0450", "country": "NA", "moods": ["calm", "warm"], "is_new": True}
    assert list(open_topic("items", save(text), mapping())) == [
        Item(item_id="1", **first, **own),
        Item(item_id="2", title="None", tags=["y", "z"], age_limit=0.5),
    ]


@pytest.mark.parametrize("label", ["Total", "TOTALS:", "Grand Total", "Subtotal", "sum"])
def test_a_row_of_totals_is_no_item_unless_it_is_described(save, mapping, label):
    text = "item_id,title,tags,value\na,,,3\ntotal-recall,,,4\n"
    catalogue = open_topic("items", save(f"{text}{label},,,7\n"), mapping())
    assert [item.item_id for item in catalogue] == ["a", "total-recall"]
    [letter] = catalogue.dead_letters
    assert (letter.offset, "row of totals" in letter.reason) == (4, True)
    assert len(list(open_topic("items", save(f"{text}{label},Motor oil,,7\n"), mapping()))) == 3


@pytest.mark.parametrize("cell", ["−0.75", "–0.75", "\uff0d\uff10\uff0e\uff17\uff15"])
def test_typographic_numbers_in_a_short_utf8_file(save, cell):
    [event] = open_log([save(one_event("value", cell, ","))]).events()
    assert event.value == -0.75


def test_a_catalogue_may_have_hundreds_of_columns(save):
    own = {f"factor_{number}": number / 8 for number in range(600)}
    text = pl.DataFrame([{"item_id": "a"} | own]).write_csv()
    assert list(open_topic("items", save(text))) == [Item(item_id="a", **own)]
