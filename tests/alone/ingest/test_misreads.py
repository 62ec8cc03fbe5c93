"""Files that a careless reader gets wrong without a word. Each is read rightly, or refused with its cure."""

import gzip
import os
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from mpirank.errors import InputError
from mpirank.ingest.cells.vocabulary import Vocabulary
from mpirank.ingest.formats import text_files
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.paths import expand
from tests.alone.ingest.reading import by_pair, read

GOOD = "user,item,rating\n" + "".join(f"u{n},i{n},1\n" for n in range(400))
QUOTED = GOOD.replace("u1,", '"u1",')


@pytest.mark.parametrize("start", [GOOD, QUOTED], ids=["plain", "quoted"])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,b,1,2", "expected 3 cells separated by ',', found 4"),
        ("a,b", "expected 3 cells separated by ',', found 2"),
        ("a,b,inf", "the value 'inf' is not a finite number"),
        ("a,b,1e35", "the value is above"),
        ("a,b,good", "the value 'good' .* `--value none"),
        ('a,b,"1,234"', "the value '1,234' .* `--decimal"),
        ('a,"b,1\nc,d,1', "a stray quote"),
        ('a,"b,1\nc,"d,1', "a stray quote"),
        ('a,"b,1\nc,d",1', "a stray quote seems to swallow 1 row"),
        ('a,"b\nc",1', "the item .* holds a line break"),
        ("a," + "b" * 5000 + ",1", "the item .* is longer than"),
        ("a,caf\udce9,1", "this is not utf-8 text.* `--encoding"),
    ],
    ids=lambda text: ascii(text[:16]),
)
def test_a_bad_row_is_an_error_with_its_line(write, start, row, message):
    path = write(f"{start}\n,,x\n{row}\nz,z,1\n".encode(errors="surrogateescape"))
    with pytest.raises(InputError, match=rf"log\.csv, line 404: {message}"):
        read(path, 2)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("1,2,3\n4\n5,6,7\n", {}, "line 2: expected 3 cells"),
        ("4\n1,2,3\n5,6,7\n", {}, "line 1: expected 3 cells"),
        ("1 2 3\n4 5 6 7\n8 9 1\n", {}, "line 2: .*--format lists"),
        ("1,2,3\n4,5\n", {"format": "lists"}, "--delimiter"),
        ("a\nb\n", {}, "cannot find two or more columns"),
        ("a;1,5\nb;2,5\n", {}, "',' or ';'; choose with --delimiter"),
        ("1 2 4,5\n3 4 3,5\n", {}, "',' or ' '; choose with --delimiter"),
        ("who,what\nu1,i1\n", {}, "--user and --item.* 'who', 'what'"),
        ("customer_id,visitor_id,item\n1,2,3\n", {}, "'customer_id' .* and 'visitor_id' .* --user"),
        ("user,item,quantity,clicks\n1,2,3,4\n", {}, "could each be the value; choose with --value"),
        ("user,item\n1,2\n", {"user": "buyer"}, "no column 'buyer' for --user"),
        ("user,item\n1,2\n", {"min_value": 4}, "--min-value needs a column"),
        ("user,item\n1,2\n", {"value": "item"}, "is the column of the user or the item"),
        ("user,item\n1,2\nuser,item\n3,4\n", {}, "line 3: the header comes again"),
        ('user,item,note\n1,2,"a\n3,4,b\n5,6,"c\n', {}, "line 2: a stray quote"),
        ('Sales\n\nuser,item,note\n1,2,"a\nb"\n"3",4,c\n5,"6,d\n', {}, "line 7: a stray quote"),
        ("user,item,rating\n1,2,0\n,3,1\n", {}, "no pair is left.* 1 with no user.* 1 with a value of 0"),
        ("user,item\n1,2\n", {"min_user_count": 2}, "no pair is left.* --min-user-count"),
        ("user,item\n", {}, "no pair is left.* 0 rows"),
        ("\n", {}, "empty"),
        ('{"user":1,"item":2}\n\n{"user":1.10,"item":2}\n', {}, "line 3: an id must be text"),
        ('{"user":1,"item":2}\n' * 400 + '{"user":1,\n', {}, "line 401: .* JSON object"),
        ('[{"user":1,"item":2},{"user":1.5,"item":2}]', {}, "object 2: an id must be text"),
        ('[{"user":1,"item":2},{"user":1,', {}, "cannot read"),
        ("\n" * 400 + GOOD, {}, "begins with 300 empty lines"),
        ("user,item\n1,2\n", {"event_weights": "view=1"}, "needs a column of events"),
        ("user,item,event,rating\n1,2,a,3\n", {"event_weights": "a=2"}, "is no rating"),
        (gzip.compress(GOOD.encode())[:-30], {}, "copy or make it again"),
        (b"PAR1\x15 and no more", {}, "not a whole Parquet file"),
        (b"PK\x03\x04", {}, "save it as CSV"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_refusals(write, content, options, message):
    with pytest.raises(InputError, match=message):
        read(write(content), **options)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("ann,tea\nbo,jam\n", {}, {("ann", "tea"): 1, ("bo", "jam"): 1}),
        ("ann,tea\nbo,jam\n", {"header": True, "user": 2, "item": 1}, {("jam", "bo"): 1}),
        ("ann,movie\n", {"header": False}, {("ann", "movie"): 1}),
        ("Sales by user and item\nuser,item\na,b\n", {}, {("a", "b"): 1}),
        ("Sales,,\nWho,What,n\na,b,2\n", {"user": "who", "item": "WHAT", "value": "3"}, {("a", "b"): 2}),
        ("sep=;\na;b;2\n", {}, {("a", "b"): 2}),
        ('{"user":"a","item":"b"}\r' * 2, {}, {("a", "b"): 2}),
        ("sep=;\nuser;item\na,1;b\n", {}, {("a,1", "b"): 1}),
        ("user_id:token\titem_id:token\trating:float\na\tb\t2\n", {}, {("a", "b"): 2}),
        ("timestamp,visitorid,event,itemid\nx,a,view,b\n", {}, {("a", "b"): 1}),
        ("session_id,Quantity,User ID,SKU\ns,2,a,b\n", {}, {("a", "b"): 2}),
        ("user item rating\na b 4,5\na b 1,5\n", {}, {("a", "b"): 6}),
        ("a,b,x\n", {"value": "none"}, {("a", "b"): 1}),
        ("a,b,1700000000\n", {"time": "3"}, {("a", "b"): 1}),
        ('"a";"\\"b\\"";"2"\n', {}, {("a", '"b"'): 2}),
        ('user,item\n"a\\","b"\n', {}, {("a\\", "b"): 1}),
        ('user,item,note\na, "b,c","two\nlines"\n', {}, {("a", "b,c"): 1}),
        ('user\titem\na\t"Al" live\n', {"quotes": False}, {("a", '"Al" live'): 1}),
        ("user'--item\na'--b\n", {"delimiter": "'--"}, {("a", "b"): 1}),
        ('{"it\'s":"a","x.y":"b"}\n', {"user": "it's", "item": "x.y"}, {("a", "b"): 1}),
        ('{"user":9007199254740993,"item":"b"}\n{"item":"c"}\n', {}, {("9007199254740993", "b"): 1}),
        ("user;item;value\na;b;1.234,5\na;b;1 000\n", {}, {("a", "b"): 2234.5}),
        ("user;item;value\na;b;1.234\n", {"decimal": ","}, {("a", "b"): 1234}),
        (
            "user,item,quantity\na,b,\na,c,n/a\na,d,NaN\na,d,2\n",
            {},
            {("a", "b"): 1, ("a", "c"): 1, ("a", "d"): 3},
        ),
        ("user,item,quantity\na,b,\na,d,2\n", {"min_value": 1}, {("a", "d"): 2}),
        ('{"user":"a","item":"b","count":2}\n{"user":"a","item":"c"}\n', {}, {("a", "b"): 2, ("a", "c"): 1}),
        ("user,item\n\\N,b\na,\\N\n0,0\n0.0,b\na,0\n", {"missing_id": 0}, {("a", "0"): 1}),
        ('user,item,note\n"a",b,c\n,\nd,e,f\n', {}, {("a", "b"): 1, ("d", "e"): 1}),
        ('user,item,note\n"a",b,"c\nd"\n,\nd,e,f\n', {}, {("a", "b"): 1, ("d", "e"): 1}),
        ('user,item,note\nu1,i1,"good\nwell, all in all, fine"\n', {}, {("u1", "i1"): 1}),
        ('user,item,note\nu1,i1,"good\nu2,i2,fine"\n', {"quotes": True}, {("u1", "i1"): 1}),
        ("a,b,1700000000\n", {}, {("a", "b"): 1}),
        ("a,b,2024-01-31,3\n", {}, {("a", "b"): 3}),
        ('{"user":{"id":7},"of":{"a/b":{"sku":"b"}}}\n', {}, {("7", "b"): 1}),
        ('{"user":"a","p":{"x":"b","n":2}}\n', {"item": "p.x", "value": "p.n"}, {("a", "b"): 2}),
        (
            '[\n {"user": "a",\n  "p": {"item": "b"}},\n {"user": "c", "p": {"item": "d"}}\n]',
            {},
            {("a", "b"): 1, ("c", "d"): 1},
        ),
        ('\ufeff[{"user":"a","item":"b"}]', {}, {("a", "b"): 1}),
        ("user,item,value\na,b,TRUE\na,c,false\n", {}, {("a", "b"): 1}),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_right_readings(write, content, options, expected):
    assert by_pair(read(write(content), **options)) == expected


def test_ids_keep_their_spelling_after_many_plain_integers(write):
    late = read(write("1,1\n" * 30_000 + '007,1e5\n"8",1\n'))
    assert by_pair(late) == {("1", "1"): 30_000, ("007", "1e5"): 1, ("8", "1"): 1}


def test_a_folder_s_name_never_overrules_a_column(write):
    write('user,item\n"wrong",file\n', "user=9's/d1.csv")
    assert by_pair(read(write('user,item\n"a",b\n', "user=9's/d[1].csv"))) == {("a", "b"): 1}


@pytest.mark.parametrize("other", ["1,2,5\n", "user,item\n1,2\n"])
def test_files_that_cannot_be_one_log(write, other):
    with pytest.raises(InputError, match="differ in their columns"):
        read([write("item,user,rating\n1,2,5\n"), write(other, "other.csv")], 2)


def test_a_line_past_the_limit(write, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_BYTES", 2**17)
    with pytest.raises(InputError, match="line 402: a line may have"):
        read(write(GOOD + "x" * 2**18))


def test_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        read(tmp_path / "pipe", 2)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="the folder has no data file"):
        read(tmp_path / "empty")
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    with pytest.raises(InputError, match="symbolic links"):
        read(tmp_path / "loop")
    with pytest.raises(InputError, match="no file matches"):
        expand([tmp_path / "*.csv"])


@pytest.mark.parametrize(
    "options",
    [
        {"user": ""},
        {"min_value": float("nan")},
        {"min_item_count": 1.5},
        {"format": "csv"},
        {"delimiter": '"'},
        {"encoding": "base64"},
        {"memory_limit": "much"},
        {"event_weights": "view"},
        {"event_weights": "view=1,View=2"},
        {"event_weights": "view=nan"},
    ],
)
def test_wrong_options(options):
    with pytest.raises(InputError, match=next(iter(options)).replace("_", "-")):
        ReadOptions.checked(options)


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(("opened", "closed"), [(10, 11), (10, 70), (350, 399)])
def test_two_stray_quotes_in_an_unused_column_swallow_no_rows(write, delimiter, opened, closed):
    titles = {opened: '"Night side', closed: 'Long mix 12"'}
    rows = [["user", "item", "title"]] + [[f"u{n}", f"i{n % 7}", titles.get(n, "a song")] for n in range(400)]
    path = write("".join(delimiter.join(row) + "\n" for row in rows))
    with pytest.raises(InputError, match=rf"line {opened + 2}: a stray quote .*--no-quotes"):
        read(path)
    assert len(read(path, quotes=False).pairs) == 400


LIKED = np.random.default_rng(0).random((60, 30)) < 0.2
PAIRS = pd.DataFrame(np.argwhere(LIKED)).assign(n=3).set_axis(range(3), axis=1)
MOMENTS = pd.to_datetime(1.7e9 + 977 * np.arange(len(PAIRS)), unit="s")


@pytest.mark.parametrize(
    ("source", "found"),
    [
        (PAIRS.to_csv(), "users, but it is different in every row"),
        (
            PAIRS.sample(frac=0.8, random_state=0).to_csv(header=False),
            "users, but it is different in every row",
        ),
        (
            pd.DataFrame({0: PAIRS[0], 1: MOMENTS, 2: PAIRS[1] + 1}).to_csv(header=False, index=False),
            "items, but it holds times",
        ),
        (
            pd.DataFrame({0: MOMENTS.as_unit("ms").astype(int), 1: PAIRS[0], 2: 1}),
            "users, but it holds times",
        ),
        (pd.DataFrame(LIKED * 1).rename_axis("user").to_csv(), "a row for each pair"),
        (pd.DataFrame(np.random.default_rng(0).integers(6, size=(60, 30))), "a row for each pair"),
        (pd.crosstab(PAIRS[0].rename("user"), PAIRS[1].rename("item")), "a row for each pair"),
    ],
    ids=["index", "shuffled index", "dates", "milliseconds", "wide file", "dense frame", "crosstab"],
)
def test_columns_that_were_guessed_are_checked(write, source, found):
    for ranks in (1, 3):
        with pytest.raises(InputError, match=found):
            read(write(source) if isinstance(source, str) else source, ranks)


def test_columns_that_were_named_are_believed(write):
    assert len(read(write(PAIRS.to_csv(header=False)), user=1, item=2, value="none").users) == len(PAIRS)


def test_an_id_that_stands_for_all_guests_is_pointed_out(write, caplog):
    log = "customer,product\n" + "".join(f"{n % 20 + 1},{n % 13}\n" for n in range(120))
    read(write(log), 2)
    assert not caplog.text
    read(path := write(log + "".join(f"0,{n % 13}\n" for n in range(120))), 2)
    assert re.search(r"'0' has 50% of the rows.*missing.id.*0", caplog.text)
    assert by_pair(read(path, missing_id="0")) == by_pair(read(write(log)))


def test_a_log_that_spells_one_id_two_ways_is_pointed_out(write, caplog):
    read(write("user,item\n17850.0,a\n12583,a\n17850,b\n"), 2)
    assert "'17850' and '17850.0' are two users" in caplog.text


@pytest.mark.parametrize("change", ["shrinks", "grows", "is replaced"])
def test_a_log_that_changes_while_it_is_read(write, monkeypatch, change):
    path, codes = write(GOOD), Vocabulary.codes

    def changing(self, cells):
        if change == "is replaced":
            write(GOOD, "new").replace(path)
        else:
            path.write_text(GOOD[:2000] if change == "shrinks" else GOOD + "a,b,1\n")
        return codes(self, cells)

    monkeypatch.setattr(text_files, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(Vocabulary, "codes", changing)
    with pytest.raises(InputError, match=r"log\.csv changed while it was read"):
        read(path, 2)


def test_a_flood_of_blank_lines_is_never_held_whole(write):
    path = write(gzip.compress(b"user,item\n" + b"\n" * 2**26 + b"a,b\n", 1))
    tracemalloc.start()
    try:
        assert by_pair(read(path)) == {("a", "b"): 1}
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def headerless(*columns):
    return pd.DataFrame(dict(enumerate(map(np.asarray, columns))))


STEPS = np.arange(len(PAIRS))


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y%m%d%H%M%S", "%H:%M:%S", "%H:%M", "%Y/%m/%d", "%d-%b-%y"])
def test_times_in_any_form_are_not_taken_for_items_or_values(write, form):
    times = MOMENTS.strftime(form)
    with pytest.raises(InputError, match="items, but it holds times"):
        read(write(headerless(PAIRS[0], times, PAIRS[1]).to_csv(header=False, index=False)))
    assert set(by_pair(read(headerless(PAIRS[0], PAIRS[1], times))).values()) == {1}


@pytest.mark.parametrize("index", [STEPS % 120, STEPS % 200 + 1, PAIRS.groupby(0).cumcount()])
def test_an_index_that_starts_again_is_not_taken_for_users(write, index):
    frame = headerless(index, PAIRS[0], PAIRS[1] + 1)
    for source in (frame, write(frame.to_csv(header=False, index=False))):
        with pytest.raises(InputError, match="users, but it counts up"):
            read(source, 2)


@pytest.mark.parametrize(
    "columns",
    [
        (STEPS % 120, STEPS // 120, STEPS % 3 + 1),
        (STEPS % 120, STEPS // 120, MOMENTS),
        (PAIRS[0], PAIRS[1], STEPS + 1),
        (PAIRS[0] + 20240101, PAIRS[1] * 7 + 20240101, PAIRS[2]),
        (PAIRS[0], PAIRS[1] % 9 + 20240101 + PAIRS[1] // 9 * 100),
    ],
    ids=["turns with ratings", "turns with times", "sorted users", "eight digits", "two columns"],
)
def test_honest_ids_pass(columns):
    assert len(read(headerless(*columns)).pairs) == len(PAIRS)


@pytest.mark.parametrize("note", ["c", '"c\nd"'])
def test_a_row_of_one_empty_quoted_cell_is_empty(write, note):
    path = write(f'"user","item","note"\n"a","x",{note}\n""\n"",""\n"b","y",c\n')
    assert by_pair(read(path)) == {("a", "x"): 1, ("b", "y"): 1}


@pytest.mark.parametrize("missing", [0.0, np.int64(0), "0.0"])
def test_a_missing_id_may_be_any_number(missing):
    assert by_pair(read(pd.DataFrame({"user": [0.0, 1.0], "item": "x"}), missing_id=missing)) == {
        ("1", "x"): 1
    }


def liked_and_disliked(dataset):
    dislikes = dataset.aside.get("dislikes")
    return dataset.items.local.to_pylist(), dislikes.items.local.to_pylist() if dislikes else []


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        *((name, 5, 1) for name in ("star_rating", "user_rating", "ratings", "rating_value")),
        *((name, 5, 1) for name in ("Review Rating", "reviewRating", "review_score")),
        *(("liked", *cells) for cells in [(1, 0), (True, False), ("yes", "no")]),
        ("type", "like", "dislike"),
        ("kind", "addToCart", "refund"),
        ("Reaction", "wow", "thumbs_down"),
    ],
)
def test_dislikes_under_other_names(write, name, good, bad):
    frame = pd.DataFrame({"user": "a", "item": ["x", "y"], name: [good, bad]})
    files = [write(frame[n : n + 1].to_csv(index=False), f"{n}.csv") for n in range(2)]
    for source in (frame, files):
        assert liked_and_disliked(read(source, 2)) == (["x"], ["y"])


@pytest.mark.parametrize("cells", [("blocks", "remover", "toy"), ("movie", "play", "tv"), (1.5, 2, 3)])
def test_a_type_that_holds_no_kinds_of_event_is_not_read(cells):
    found = read(pd.DataFrame({"user": "a", "item": list("xyz"), "type": cells}))
    assert (liked_and_disliked(found), found.origin["rules"]["event"]) == ((list("xyz"), []), None)


def test_ratings_between_users_and_items_are_not_taken_for_the_items(write):
    path = write("".join(f"{n // 4},{1 + n % 5},{100 + n % 37}\n" for n in range(80)))
    with pytest.raises(
        InputError, match="column 2 was taken for the items, but it holds what look like ratings"
    ):
        read(path)
    assert len(read(path, item=3, value=2).items) == 37
    assert len(read(path, user=1, item=2).items) == 5


def test_the_numbers_that_pandas_writes_above_nameless_columns_are_no_pair(write, caplog):
    texts, numbers = ([(f"{prefix}{5 + n // 2}", str(9 - n)) for n in range(6)] for prefix in ("u", ""))
    with_texts, with_numbers = (
        write(pd.DataFrame(rows).to_csv(index=False), name) for rows, name in ((texts, "a"), (numbers, "b"))
    )
    assert set(by_pair(read(with_texts))) == set(texts)
    assert set(by_pair(read(with_numbers, header=True))) == set(numbers)
    assert set(by_pair(read(with_numbers, header=True, user=0, item=1))) == set(numbers)
    assert set(by_pair(read(with_numbers, header=False))) == {("0", "1"), *numbers}
    assert len(read(write("0,1\n0,2\n1,2\n")).pairs) == 3
    assert "pandas" not in caplog.text
    read(with_numbers)
    assert "pandas writes such a row" in caplog.text
