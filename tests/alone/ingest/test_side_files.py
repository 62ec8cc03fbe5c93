import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import pytrec_eval

import mpirank
from mpirank.errors import InputError
from mpirank.ingest.options import ReadOptions
from mpirank.query.side_files import read_ids, read_titles


def pairs(columns):
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


def place_in(lists, user, item):
    return round(1 / mpirank.evaluate(lists, pa.table({"user": [user], "item": [item]}), k=5)["mrr@5"])


def test_ids(write):
    path = write('\ufeffb\r\n\r\n 007 \r\n"a,""c"""\r\nb\r\n5" disk\r\nNA')
    assert read_ids(path, ReadOptions()).to_pylist() == ["b", "007", 'a,"c"', '5" disk', "NA"]
    assert read_ids(write(""), ReadOptions()).to_pylist() == []


def test_ids_in_another_encoding(write):
    path = write("a\né\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"line 2: .*--encoding"):
        read_ids(path, ReadOptions())
    assert read_ids(path, ReadOptions(encoding="cp1252")).to_pylist() == ["a", "é"]


def test_titles_without_a_header(write):
    path = write('1::"Léon": Cut, The (1994)::Crime|Drama\n2::Up::Family\n'.encode("latin-1"), "movies.dat")
    found = read_titles([path], ReadOptions(encoding="latin-1"), None)
    assert pairs(found) == [("1", '"Léon": Cut, The (1994)'), ("2", "Up")]


def test_the_commonest_title_in_a_log_wins(write):
    rows = ["1,", "1,", "1,", "1,damaged", "1,mug", "1,mug ", "2,tea", "2,jam", "3,", ",lost"]
    path = write("CustomerID,StockCode,Description\n" + "".join(f"u,{row}\n" for row in rows))
    assert pairs(read_titles([path], ReadOptions(), None)) == [("1", "mug"), ("2", "jam")]


def test_a_named_title_column(write):
    path = write("id,label\n1,mug\n")
    assert pairs(read_titles([path], ReadOptions(item="StockCode"), "Label")) == [("1", "mug")]
    with pytest.raises(InputError, match="'id', 'label'"):
        read_titles([path], ReadOptions(), None)


@pytest.mark.parametrize(
    "content",
    [
        "user,item,rank,score\nb,y,10,9\na,z,1,0\nb,x,9,0\n",
        "user_id\titem_id\tscore\nb\ty\t-2\na\tz\t0\nb\tx\t-1\n",
        "user;item;rating\nb;y;3,5\na;z;1\n;;\nb;x;4,5\n",
        "b,x\na,z\nb,y\n",
    ],
)
def test_lists_come_best_first(write, content):
    path = write(content)
    assert [place_in(path, *pair) for pair in ("bx", "by", "az")] == [1, 2, 1]


def test_lists_in_parquet(tmp_path):
    pq.write_table(
        pa.table({"user": [1, 1], "item": [7, 8], "score": [0.1, 0.2]}), tmp_path / "lists.parquet"
    )
    assert [place_in(tmp_path / "lists.parquet", "1", item) for item in "87"] == [1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [("user,item,score\n,,\na,x,1\na,y,NaN\n", "line 4: the score"), ("1,2,3\n", "a rank from a score")],
)
def test_lists_that_have_no_order(write, content, message):
    with pytest.raises(InputError, match=message):
        place_in(write(content), "a", "x")


def test_equal_scores_are_ordered_as_trec_eval_orders_them(write):
    items = ["b", "10", "é", "9", "a"]
    path = write("user,item,score\n" + "".join(f"u,{item},1\n" for item in items))
    for item in items:
        judge = pytrec_eval.RelevanceEvaluator({"u": {item: 1}}, {"recip_rank"})
        assert judge.evaluate({"u": dict.fromkeys(items, 1.0)})["u"]["recip_rank"] == pytest.approx(
            1 / place_in(path, "u", item)
        )
