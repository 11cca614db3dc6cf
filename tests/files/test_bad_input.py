import gzip
import json
import random

import pytest

from slatepace.files.log import open_log, open_topic
from slatepace.files.mapping import load_mapping
from slatepace.schemas.errors import FileError
from slatepace.schemas.fields import MAX_MESSAGE_BYTES
from slatepace.schemas.inputs import Event

HEADER = "user_id,item_id,type,timestamp\n"


def test_bad_lines_keep_their_true_numbers_and_the_rest_goes_on(save):
    lines = [
        "A title",
        HEADER.strip(),
        'u,"two\nlines",click,1',
        "",
        "u,a,clack,2",
        'u,"open,click,3',
        "u,b,click,4",
        "u,c,click",
        "u,d,click,5,extra",
        "u,,click,6",
        "1.23457E+11,e,click,7",
        'u,"f",click,8',
    ]
    log = open_log([save("\n".join(lines))])
    for _ in range(2):
        assert [event.item_id for event in log.events()] == ["two\nlines", "b", "f"]
    causes = {6: "type:", 7: "quote", 9: "3 cells", 10: "5 cells", 11: "item_id", 12: "rounded"}
    assert [letter.offset for letter in log.dead_letters] == list(causes)
    for letter in log.dead_letters:
        assert causes[letter.offset] in letter.reason
        assert letter.original == lines[letter.offset - 2]


def test_json_lines_that_cannot_be_used(save):
    good = b'{"user_id": "u", "item_id": "i", "type": "click", "timestamp": 1}'
    bad = [b"{", b"[1]", b"[" * 5000, good.replace(b'"u"', b'"\xff"'), good.replace(b'"item_id": "i",', b"")]
    bad.append(good.replace(b'"i"', b'"' + b"x" * MAX_MESSAGE_BYTES + b'"'))
    log = open_log([save(b"\n".join([*bad, good]), "events.jsonl")])
    assert len(list(log.events())) == 1
    assert [letter.offset for letter in log.dead_letters] == [1, 2, 3, 4, 5, 6]
    assert [letter.payload() for letter in log.dead_letters[:5]] == bad[:5]
    assert "longer than" in log.dead_letters[5].reason


def test_a_file_accepts_exactly_what_the_message_model_accepts(save):
    choose = random.Random(0).choice
    odd = [
        None,
        "",
        0,
        -1,
        7,
        2.5,
        1e300,
        10**30,
        True,
        "word",
        "x" * 300,
        [],
        ["a"],
        {},
        {"click": 1},
        "preference",
    ]
    rows, accepted = [], {}
    for line in range(1, 3001):
        row = {"user_id": "u", "item_id": "i", "type": "click", "timestamp": 5}
        if line % 3 == 0:
            field, value = choose(list(Event.model_fields)), choose(odd)
            # An empty cell is unset in a file, where the model would refuse it.
            row[field] = None if value == "" else value
            if field == "type" and value in ("word", "x" * 300):
                row[field] = f"{value}{line}"  # one that recurs would stop the command
        rows.append(json.dumps(row))
        try:
            accepted[line] = Event(**row)
        except ValueError:
            continue
    log = open_log([save("\n".join(rows))])
    assert list(log.events()) == sorted(accepted.values(), key=lambda event: event.timestamp)
    assert [letter.offset for letter in log.dead_letters] == sorted(set(range(1, 3001)) - set(accepted))
    assert len(log.dead_letters) > 300


def test_a_broken_json_list_is_not_taken_for_an_id(save, mapping):
    text = 'request_id,user_id,candidates\n1,u,"[{""item_id"": ""a"""\n2,u,a|b\n'
    requests = open_topic("requests", save(text), mapping())
    assert [request.request_id for request in requests] == ["2"]
    assert "not a JSON array" in requests.dead_letters[0].reason


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no usable line"),
        (HEADER, "only a header"),
        (HEADER + "u,i,clack,1\n", "no usable line; line 2: type"),
        (
            "user,item_id,type,timestamp\n",
            "columns are: user, item_id, type, timestamp.*--column user_id=user",
        ),
        ("user_id;item_id;timestamp\nu;i;1\n", "columns are: user_id, item_id, timestamp.*--set type="),
        ("user_id,type,timestamp\nu,click,1\n", "--column item_id="),
        ("user_id,user_id,item_id,type,timestamp\n", "2 columns could be 'user_id'"),
        (gzip.compress((HEADER + "u,i,click,1\n").encode())[:-9], "damaged gzip"),
        (b"PAR1 and no more", "damaged Parquet"),
        (b"PK\x03\x04", "save it as CSV"),
        (random.Random(0).randbytes(5000), r"events\.csv: no "),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_used_stops(save, content, message):
    with pytest.raises(FileError, match=message):
        open_log([save(content)])


def test_paths_that_cannot_be_used_stop(save, tmp_path):
    path = save(HEADER + "u,i,click,1\n")
    for paths, message in (
        ([tmp_path / "gone"], "no such file"),
        ([tmp_path], "folder"),
        ([path, path], "twice"),
    ):
        with pytest.raises(FileError, match=message):
            open_log(paths)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('columns.value = "price"', "no column 'price'"),
        ("where.country = 'DK'", "no column 'country'"),
        ("where.item_id = 'other'", "filters drop every row"),
        ("[[case]]\nwhere.stars = 5\nset.type = 'like'", "no column 'stars'"),
        ("[[events]]\ncolumns.item_id = 'shown'", "no column 'shown'"),
        ("[[events]]\n[[events]]\nwhere.timestmp.gt = 0", "no column 'timestmp'"),
        ("[[items]]\ncolumns.title = 'name'", "no column 'name'"),
        ("[[requests]]\ncolumns.request_id = 'visit'", "no column 'visit'"),
        ("[colums]", "mapping.toml: colums: unknown key"),
        ("set.kind = 'click'", "no field 'kind'"),
        ("where.a.pattern = '('", "where.a.pattern"),
        ("format.encoding = 'klingon'", "format.encoding"),
        ("format.encoding = 'hex'", "format.encoding"),
        ("format.timezone = 'Mars'", "format.timezone"),
    ],
)
def test_a_mistake_in_a_mapping_stops(save, mapping, text, message):
    with pytest.raises(FileError, match=message):
        open_log([save(HEADER + "u,i,click,1\n")], mapping=mapping(text))


def test_a_flag_without_an_equals_sign_stops():
    with pytest.raises(FileError, match="should be written --column ours=theirs"):
        load_mapping(None, ["user_id"])
