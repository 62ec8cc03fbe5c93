from datetime import UTC, datetime

import pandas as pd
import pytest

from mpirank.errors import InputError
from tests.alone.ingest.reading import read


def log(*times):
    return "user;item;date\n" + "".join(f"{user};x;{time}\n" for user, time in enumerate(times))


def moments(dataset):
    return [datetime.fromtimestamp(time / 1e6, UTC).isoformat()[:-6] for time in dataset.pairs.times]


def test_spellings_of_a_moment(write):
    spellings = [
        "2024-01-15 13:30",
        "2024-01-15T13:30:00Z",
        "2024-01-15T15:30:00.000000000+02:00",
        "2024-01-15 08:30:00 -0500",
        "2024-01-15 13:30:00 UTC",
        "2024/1/15 13:30",
        "15.01.2024 13:30:00",
        "15/01/2024, 1:30 pm",
        "15-Jan-24 13:30",
        "Monday, January 15th, 2024 at 1:30PM",
        "Mon, 15 Jan 2024 13:30:00 GMT",
    ]
    assert set(moments(read(write(log(*spellings)), need_time=True))) == {"2024-01-15T13:30:00"}


@pytest.mark.parametrize(
    ("times", "time_format"),
    [
        (["1706745600"], None),
        (["1706745600.0"], None),
        (["1706745600000", "0"], None),
        (["1706745600000000000"], None),
        (["20240201"], None),
        (["45323", "45323.75"], None),
        (["20240201000000"], None),
        (["2024-02-01T02:00:00+02:00"], None),
        (["01/02/2024", "13/02/2024"], None),
        (["2/1/24", "2/13/24"], None),
        (["01/02/24"], "day-first"),
        (["02/01/2024"], "month-first"),
        (["24/02/01"], "year-first"),
        (["'24 day 032"], "'%y day %j"),
    ],
)
def test_spellings_of_a_day(write, times, time_format):
    found = read(write(log(*times)), need_time=True, time_format=time_format)
    assert moments(found)[0] == "2024-02-01T00:00:00"


def test_a_date_in_one_file_settles_the_order_in_another(write):
    paths = [write(log("02/01/2024"), "a.csv"), write(log("02/13/2024", "02/02/2024"), "b.csv")]
    assert moments(read(paths, 2, need_time=True)) == ["2024-02-01T00:00:00", "2024-02-02T00:00:00"]


def test_typed_times_keep_their_zone():
    times = pd.to_datetime(["2024-02-01 02:00+02:00"])
    found = read(pd.DataFrame({"user": [1], "item": [1], "timestamp": times}), need_time=True)
    assert moments(found) == ["2024-02-01T00:00:00"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (log("01/02/2024"), {}, "'01/02/2024' could be day-first or month-first.* `--time-format"),
        (log("01/02/11"), {}, "or year-first"),
        (log("13/02/2024", "02/13/2024"), {}, r"line \d: .* not written like the others"),
        (log("2024-01-01", "2024-02-30"), {}, "line 3: the time '2024-02-30' is no date"),
        (log("2024-01-01", ""), {}, "line 3: the time is missing"),
        (log("1706745600", "1706745600000"), {}, "different units"),
        (log("1"), {"time_format": "%Q"}, "--time-format '%Q' will not do"),
        (log("1"), {"time_format": "dd/mm/yyyy"}, "--time-format must be"),
        ("user,item\n1,2\n", {}, "name one with --time"),
    ],
)
def test_times_that_cannot_be_used(write, content, options, message):
    with pytest.raises(InputError, match=message):
        read(write(content), need_time=True, **options)


def test_times_that_are_not_needed_are_not_read(write):
    assert read(write(log("01/02/2024", "soon"))).pairs.times is None
