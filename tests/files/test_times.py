"""A column of times is read by one rule, and never lands in 1970 by mistake."""

import random
import re
from datetime import UTC, datetime, timedelta, timezone

import pytest

from slatepace.files.log import open_log, open_topic
from slatepace.schemas.errors import FileError

MOMENTS = [datetime(2022, 11, 8, 9, 15, tzinfo=UTC), datetime(2023, 1, 27, 21, 40, tzinfo=UTC)]


@pytest.fixture
def read(save, mapping):
    def opened(cells, setting=""):
        rows = "".join(f"u;i{number};click;{cell}\n" for number, cell in enumerate(cells))
        return open_log([save("user_id;item_id;type;timestamp\n" + rows)], mapping=mapping(setting))

    return opened


def times(log):
    return [event.timestamp for event in log.events()]


@pytest.mark.parametrize(
    ("layout", "hours"),
    [
        ("%a %b %d %Y %H:%M:%S GMT%z", 3),
        ("%a %b %d %Y %H:%M:%S GMT%z (Pacific Standard Time)", -8),
        ("%Y-%m-%d %H:%M GMT-5", -5),
        ("%Y-%m-%d %H:%M UTC+05:30", 5.5),
        ("%d/%m/%Y %H:%M utc +1", 1),
        ("%a, %d %b %Y %H:%M:%S %z", -3),
        ("%d %m %Y %H:%M", 0),
        ("%m %d %Y %H:%M", 0),
        ("%Y %m %d %H:%M", 0),
    ],
)
def test_offsets_keep_their_sign_and_spaces_make_no_number(read, layout, hours):
    cells = [moment.astimezone(timezone(timedelta(hours=hours))).strftime(layout) for moment in MOMENTS]
    assert times(read(cells)) == [moment.timestamp() for moment in MOMENTS]


@pytest.mark.parametrize("layout", ["%d %m %Y", "%Y %m %d"])
def test_dates_with_spaces(read, layout):
    days = [moment.replace(hour=0, minute=0) for moment in MOMENTS]
    assert times(read([day.strftime(layout) for day in days])) == [day.timestamp() for day in days]


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_an_epoch_number_shows_its_unit(read, per_second):
    seconds = [int(moment.timestamp()) for moment in MOMENTS]
    assert times(read([each * per_second for each in seconds])) == seconds


@pytest.mark.parametrize(
    "layout", ["%Y", "%Y%m", "%Y%m%d", "%d%m%Y", "%y%m%d%H", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"]
)
def test_a_date_with_no_marks_names_the_layout_that_reads_it(read, layout):
    cells = [moment.strftime(layout) for moment in MOMENTS]
    with pytest.raises(FileError, match=f"line 2: timestamp '{cells[0]}'") as refusal:
        read([*cells, "0"])
    [advice] = re.findall(r'format\.times\.timestamp = "[^"]+"', str(refusal.value))
    meant = [datetime.strptime(cell, layout).replace(tzinfo=UTC).timestamp() for cell in cells]
    assert times(read(cells, advice)) == meant


@pytest.mark.parametrize("stray", ["0", "-1", "42", "1987", "44000", "20220101", "202201011230"])
@pytest.mark.parametrize("write", [datetime.isoformat, datetime.timestamp])
def test_a_stray_number_among_modern_times_is_a_dead_letter(read, stray, write):
    log = read([write(MOMENTS[0]), stray, write(MOMENTS[1])])
    assert times(log) == [moment.timestamp() for moment in MOMENTS]
    [letter] = log.dead_letters
    assert letter.offset == 3
    assert f"'{stray}'" in letter.reason
    assert "format.times.timestamp" in letter.reason


def test_years_of_publication_are_not_seconds_in_json_either(save, mapping):
    path = save('{"item_id": 1, "published_at": 1811}\n{"item_id": 2, "published_at": 1969}', "items.jsonl")
    with pytest.raises(FileError, match=r'format\.times\.published_at = "%Y"'):
        open_topic("items", path)
    items = open_topic("items", path, mapping('format.times.published_at = "%Y"'))
    assert [datetime.fromtimestamp(item.published_at, UTC).year for item in items] == [1811, 1969]


@pytest.mark.parametrize("suffix", ["", "Z", "+00:00", "+01:00"])
def test_times_that_duckdb_reads_are_those_that_python_reads(read, suffix):
    pick = random.Random(0).randrange
    moments = [datetime(2001, 1, 1) + timedelta(microseconds=pick(7 * 10**14)) for _ in range(300)]
    cells = [moment.isoformat() + suffix for moment in moments]
    meant = sorted(datetime.fromisoformat(cell if suffix else cell + "Z").timestamp() for cell in cells)
    log = read([*cells, "2021-02-30T10:00:00" + suffix, "2099-01-01T10:00:00" + suffix])
    assert times(log) == meant
    assert ["future" in letter.reason for letter in log.dead_letters] == [False, True]
