"""What a shop asks of a loaded model, for every method, against brute force in numpy."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mpirank
from mpirank.blending import trainer as blending
from mpirank.blending.signals import signals_of
from mpirank.blending.weighing import Weighing
from mpirank.comm.threads import alone, on_threads
from mpirank.methods import METHODS, folding
from mpirank.query import ranker, similar
from tests.samples import all_rows, likes, uneven_rows, whole
from tests.support import run_mpirank

LIKED = likes(80, 100, 0.12).toarray() > 0
USERS, ITEMS = (
    np.array([f"u{index:02}" for index in range(80)]),
    np.array([f"i{index:02}" for index in range(100)]),
)
RANDOM = np.random.default_rng(0)
EVERY_PAIR = pd.DataFrame({"user": USERS.repeat(100), "item": np.tile(ITEMS, 80)})
LOG = pd.concat([EVERY_PAIR[LIKED.ravel()], EVERY_PAIR[LIKED.ravel()][::4]])
LOG["time"] = 1_700_000_000 + RANDOM.integers(10**7, size=len(LOG))
CANDIDATES, EXCLUDED = (EVERY_PAIR.sample(count, replace=True, random_state=count) for count in (900, 3000))
PERSONAL = [name for name, method in METHODS.items() if method.personal]


def every_signal(settings):
    """But of the two graphs, only EASE, whose weights have both signs."""
    weights = {name: 0.3 + 0.1 * place for place, name in enumerate(signals_of(settings))}
    return Weighing(weights | {"neighbors": 0}, "", {})


@pytest.fixture(scope="module")
def models():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blending, "fixed", every_signal)
        settings = {"blend": {"repeats": True, "validate_by": "time"}, "svd": {"factors": 6}}
        return {
            name: getattr(mpirank, method.estimator)(**settings.get(name, {})).fit(LOG, ranks=1)
            for name, method in METHODS.items()
        }


@pytest.fixture(params=METHODS)
def model(request, models):
    return models[request.param]


def on_three_ranks(model, ask):
    """What rank 0 gives, when each rank has a share of the model."""
    return on_threads(3, lambda comm: ask(comm, type(model)()._adopt(comm, model._model.part(comm), [])))[0]


def listed_scores(model):
    lists = model.recommend(k=100, keep_seen=True).to_pandas()
    return lists.pivot(index="user", columns="item", values="score").to_numpy()


def mask_of(pairs):
    mask = np.zeros_like(LIKED)
    mask[USERS.searchsorted(pairs["user"]), ITEMS.searchsorted(pairs["item"])] = True
    return mask


def check_lists(rows, scores, allowed, k):
    for user, own, mask in zip(USERS, scores, allowed, strict=True):
        found = [row for row in rows if row["user"] == user]
        indexes, best = ITEMS.searchsorted([row["item"] for row in found]), np.sort(own[mask])[::-1][:k]
        assert mask[indexes].all()
        assert len(set(indexes)) == len(best)
        np.testing.assert_allclose([own[indexes], [row["score"] for row in found]], [best] * 2, 1e-4, 1e-5)


def test_ordinary_requests_never_raise(model):
    usual, popular = model.recommend("u03"), model.recommend(["u03", "stranger"])[10:]
    assert model.recommend("stranger").equals(popular)
    assert set(popular["source"].to_pylist()) == {"popular"}
    for nothing in ([], ["novelty"]):
        assert model.recommend("u03", exclude=nothing).equals(usual)
        assert model.recommend("u03", only=nothing).equals(usual[:0])
        assert model.recommend_for(nothing).equals(popular.drop_columns("user"))
        assert model.similar_items(nothing).num_rows == 0
    for empty in (LOG[:0], [], pd.DataFrame(), pd.DataFrame({"user": ["u03"], "item": [None]})):
        assert model.recommend("u03", history=empty).equals(usual)
        assert model.recommend("u03", exclude_pairs=empty).equals(usual)
        assert model.recommend(history=empty).num_rows == model.recommend(candidates=empty).num_rows == 0
    assert model.recommend([], explain=True).num_rows == len(model.predict(LOG[:0])) == 0


def test_a_missing_id_is_left_out_of_a_collection_and_alone_is_a_stranger(models):
    model, blanks = models["svd"], [None, np.nan, np.float32("nan"), pd.NA, " "]
    assert model.recommend(["u03", *blanks, "u04"]).equals(model.recommend(["u03", "u04"]))
    assert model.recommend("u03", only=["i01", *blanks]).equals(model.recommend("u03", only="i01"))
    assert model.recommend_for(pa.array(["i01", None])).equals(model.recommend_for("i01"))
    assert model.recommend(np.nan)["item"].equals(model.recommend("stranger")["item"])


def test_pairs_and_titles_in_plain_python(models):
    model, table = models["svd"], CANDIDATES[:40]
    pairs, titles = list(table.itertuples(index=False)), dict(zip(ITEMS, np.char.upper(ITEMS), strict=True))
    np.testing.assert_array_equal(model.predict(pairs), model.predict(table))
    for name in "candidates", "exclude_pairs", "history":
        assert model.recommend(**{name: pairs}).equals(model.recommend(**{name: table}))
        with pytest.raises(mpirank.InputError, match=f"`{name}` takes .* 'i01' is none of them. For .* use"):
            model.recommend("u03", **{name: ["i01", "i02"]})
    for given in titles | {"novelty": None}, pd.Series(titles):
        for lists in model.recommend("u03", titles=given), model.recommend_for("i01", titles=given):
            assert lists["title"].to_pylist() == [item.upper() for item in lists["item"].to_pylist()]
    with pytest.raises(mpirank.InputError, match="pass users="):
        model.recommend(user="u03")


def test_a_history_file_without_rows_is_an_error_only_if_it_is_to_name_the_users(models, tmp_path, caplog):
    model = models["svd"]
    (today := tmp_path / "today.csv").write_text("user,item\n")
    assert model.recommend("u03", history=today).equals(model.recommend("u03"))
    assert "without the history" in caplog.text
    with pytest.raises(mpirank.InputError, match="no pair is left"):
        model.recommend(history=today)


@pytest.mark.parametrize("basket", [["novelty"], ["novelty", "i01"]])
def test_a_basket_s_unknown_items_are_named_once(model, basket, caplog):
    model.recommend_for(basket)
    assert caplog.text.count("'novelty'") == 1


def test_one_request_with_a_few_exclusions_is_its_part_of_a_batch(model):
    """A batch gets a catalogue without those items, and one request skips them."""
    for ask, ids, name in (model.recommend, USERS, "item"), (model.similar_items, ITEMS, "neighbor"):
        options = {"only": ITEMS[5:], "exclude": ask(ids[3])[name].to_pylist()[::2]}
        batch = ask(ids[3:5], **options).to_pylist()
        assert ask(ids[3], **options).to_pylist() + ask(ids[4], **options).to_pylist() == batch
        assert not {row[name] for row in batch} & {*options["exclude"], *ITEMS[:5]}
    options = {"exclude": ITEMS[:30], "exclude_pairs": EXCLUDED}
    assert model.recommend("u03", **options).equals(model.recommend(USERS[3:5], **options)[:10])


def test_neighbours_keep_their_filter_and_passing_filters_do_not_push_it_out(models, monkeypatch):
    model, made, catalogue = mpirank.SVD()._adopt(alone(), models["svd"]._model, []), [], similar.Catalogue
    stock = pa.table({"item": ITEMS[:70]})
    monkeypatch.setattr(similar, "Catalogue", lambda *given: made.append(1) or catalogue(*given))
    for item in ITEMS[:6]:
        model.similar_items("i03", only=stock, exclude=item)
        model.similar_items("i03", only=iter(ITEMS[:9]))
    assert len(made) == 1 + 6


def test_a_dislike_is_not_taken_for_one_of_an_id_that_is_spelled_almost_alike():
    rows = [("7", "a", 1), ("7", "b", -1), ("007", "a", 1), ("x", "b", 1)]
    model = mpirank.Popular().fit(pd.DataFrame(rows, columns=["user", "item", "value"]))
    assert model.recommend("7").num_rows == 0
    for users in "007", ["007", "7"], None:
        lists = model.recommend(users).to_pandas()
        assert lists["item"][lists["user"] == "007"].tolist() == ["b"]


def test_predict_gives_each_row_the_score_of_the_lists(model, monkeypatch):
    monkeypatch.setattr(folding, "_PAIRS_A_RUN", 200)
    odd = pd.DataFrame({"user": ["u01", "u01", "stranger"], "item": ["novelty", None, "i05"]})
    pairs, popular = pd.concat([odd, CANDIDATES]), model.recommend("stranger", only="i05")["score"][0].as_py()
    known = listed_scores(model)[
        USERS.searchsorted(CANDIDATES["user"]), ITEMS.searchsorted(CANDIDATES["item"])
    ]
    shared = on_three_ranks(model, lambda comm, part: whole(comm, part.predict(uneven_rows(comm, pairs))))
    for found in (model.predict(pairs), shared):
        np.testing.assert_allclose(found, [np.nan, np.nan, popular, *known], 1e-4, 1e-5)


@pytest.mark.parametrize("keep_seen", [False, True])
def test_each_user_s_own_candidates_and_exclusions(model, keep_seen):
    scores = listed_scores(model)
    allowed = ~mask_of(EXCLUDED) & (keep_seen | ~LIKED) & (np.arange(100) >= 7)

    def ask(comm, part):
        options = {"exclude_pairs": uneven_rows(comm, EXCLUDED), "exclude": ITEMS[:7], "keep_seen": keep_seen}
        among = part.recommend(k=4, candidates=uneven_rows(comm, CANDIDATES), **options)
        return all_rows(comm, part.recommend(k=4, **options)), all_rows(comm, among)

    for free, among in (ask(model._parts()[0], model), on_three_ranks(model, ask)):
        check_lists(free, scores, allowed, 4)
        check_lists(among, scores, allowed & mask_of(CANDIDATES), 4)
        users = list(dict.fromkeys(row["user"] for row in among))
        assert users == [user for user in CANDIDATES["user"].unique() if user in users]


@pytest.mark.parametrize("kind", [list, set, tuple, np.array, pd.Series, pa.array])
def test_a_filter_is_laid_out_once_and_a_changed_one_anew(models, kind, monkeypatch):
    model, made, catalogue = mpirank.SVD()._adopt(alone(), models["svd"]._model, []), [], ranker.Catalogue
    scores, stock = listed_scores(model)[3], kind(ITEMS[:70].tolist())
    monkeypatch.setattr(ranker, "Catalogue", lambda *given: made.append(1) or catalogue(*given))
    order = [item for item in ITEMS[np.argsort(-scores)] if item < "i70" and not LIKED[3, int(item[1:])]]
    for skipped in range(3):
        assert (
            model.recommend("u03", 5, only=stock, exclude=order[:skipped])["item"].to_pylist()
            == order[skipped:][:5]
        )
    assert len(made) == 1
    if kind in (list, np.array, pd.Series):
        stock[int(order[0][1:])] = order[1]
        assert model.recommend("u03", 5, only=stock)["item"].to_pylist() == order[1:6]


@pytest.mark.parametrize("name", PERSONAL)
def test_a_basket_gets_the_same_list_in_any_company_and_on_any_ranks(models, name):
    model, basket = models[name], ["i10", "i04", "novelty", "i32"]
    single = model.recommend_for(basket).to_pydict()
    assert not set(basket) & set(single["item"])
    visit = pd.DataFrame({"user": "visitor", "item": basket[::-1]})
    crowd = pd.concat([CANDIDATES.assign(user="new " + CANDIDATES["user"]), visit])
    others = [
        model.recommend_for(basket, explain=True),
        model.recommend("visitor", history=visit, keep_seen=False),
        model.recommend(history=crowd, keep_seen=False)[-10:],
        on_three_ranks(model, lambda comm, part: part.recommend_for([basket, [], ITEMS[:30]][comm.rank])),
    ]
    for other in others:
        assert other.select(list(single)).to_pydict() == single


@pytest.mark.parametrize("name", PERSONAL)
def test_a_known_user_s_new_items_outweigh_a_long_past(models, name):
    """The even users like the even items, and now turn to three odd ones."""
    model, heavy = models[name], 2 * np.argsort(-LIKED[::2].sum(axis=1))[:10]
    new = [(USERS[user], item) for user in heavy for item in ITEMS[1::2][~LIKED[user, 1::2]][:3]]
    new, past = pd.DataFrame(new, columns=["user", "item"]), LOG[LOG["user"].isin(USERS[heavy])]
    twins = pd.concat([new, past[["user", "item"]]]).assign(user=lambda rows: "twin " + rows["user"])
    leaning, even = (model.recommend(history=rows, keep_seen=False).to_pandas() for rows in (new, twins))
    assert leaning["item"].isin(ITEMS[1::2]).sum() > even["item"].isin(ITEMS[1::2]).sum() + 5
    shared = on_three_ranks(
        model,
        lambda comm, part: whole(
            comm, part.predict(uneven_rows(comm, leaning[["user", "item"]]), history=uneven_rows(comm, new))
        ),
    )
    np.testing.assert_allclose(shared, leaning["score"], 1e-4, 1e-5)


@pytest.mark.parametrize("name", PERSONAL)
def test_taking_the_named_item_away_lowers_the_score_most(models, name):
    model, places = models[name], []
    for user in range(12):
        basket = ITEMS[LIKED[user]][:6].tolist()
        without = [
            model.recommend_for([one for one in basket if one != gone], 100).to_pydict() for gone in basket
        ]
        for row in model.recommend_for(basket, 3, explain=True).to_pylist():
            assert 0 < len(set(row["because"]) & set(basket)) == len(row["because"]) <= 3
            left = np.array([lists["score"][lists["item"].index(row["item"])] for lists in without])
            places.append((left < left[basket.index(row["because"][0])]).mean())
    assert np.mean(places) <= (0 if name == "neighbors" else 0.2)  # an item at random has 0.42


def test_explanations_are_the_same_on_any_ranks(model, monkeypatch):
    users, titles = (
        np.array([*USERS[:30], "stranger"]),
        pd.DataFrame({"item": ITEMS, "title": np.char.upper(ITEMS)}),
    )
    rows = model.recommend(users, 3, explain=True, titles=titles).to_pylist()
    monkeypatch.setattr(folding, "_PAIRS_A_RUN", 100)
    shared = on_three_ranks(
        model, lambda comm, part: all_rows(comm, part.recommend(uneven_rows(comm, users), 3, explain=True))
    )
    assert [row["because"] for row in shared] == [row["because"] for row in rows]
    assert all(row["because_titles"] == [item.upper() for item in row["because"]] for row in rows)
    assert rows[-1]["because"] == []
    assert any(row["because"] for row in rows) != isinstance(model, mpirank.Popular)


def test_a_blend_s_parts_are_its_signals_and_add_up(monkeypatch):
    kept, blended = [], blending.Parts.blended
    monkeypatch.setattr(blending, "fixed", every_signal)
    monkeypatch.setattr(blending.Parts, "blended", lambda *given: kept.append(given[0]) or blended(*given))
    model = mpirank.Blend(repeats=True, validate_by="time").fit(LOG, ranks=1)
    users, parts = np.array([*USERS[:9], "stranger"]), kept[-1]
    rows = on_three_ranks(
        model, lambda comm, part: all_rows(comm, part.recommend(uneven_rows(comm, users), 30, explain=True))
    )
    lists = pd.DataFrame(rows)
    np.testing.assert_allclose(lists.filter(like="part_").sum(axis=1), lists["score"], 1e-5, 1e-5)
    known, comm = lists[lists["user"] != "stranger"], model._parts()[0]
    for name, weight in model._model.facts["weights"].items():
        single = mpirank.Blend()._adopt(comm, parts.blended({name: weight}), [])
        np.testing.assert_allclose(known[f"part_{name.replace(' ', '_')}"], single.predict(known), 1e-4, 1e-4)


def test_the_commands(models, tmp_path):
    (model := models["blend"]).save(tmp_path / "model.h5")
    CANDIDATES.to_csv(tmp_path / "pairs.csv", index=False)
    EXCLUDED.to_parquet(tmp_path / "excluded.parquet")
    (stock := pd.DataFrame({"price": 1, "item": ITEMS[20:]})).to_parquet(tmp_path / "stock.parquet")
    (tmp_path / "gone.csv").write_text("why,item\nsold out,i50\n")
    (tmp_path / "visit.txt").write_text("i01\ni02\ni03\n")

    def printed(command):
        return pd.read_csv(
            io.StringIO(run_mpirank(*command.split(), cwd=tmp_path).stdout), keep_default_na=False
        )

    np.testing.assert_allclose(
        printed("predict model.h5 pairs.csv -n 2")["score"], model.predict(CANDIDATES), 1e-5
    )
    found = printed(
        "recommend model.h5 --candidates pairs.csv --exclude-pairs excluded.parquet --only stock.parquet"
        " --exclude gone.csv --explain"
    )
    lists = model.recommend(
        candidates=CANDIDATES, exclude_pairs=EXCLUDED, only=stock, exclude="i50", explain=True
    )
    assert found["item"].tolist() == lists["item"].to_pylist()
    assert found["because"].tolist() == list(map("|".join, lists["because"].to_pylist()))
    visit = printed("recommend model.h5 --items visit.txt -n 2")
    assert visit["item"].tolist() == model.recommend_for(["i01", "i02", "i03"])["item"].to_pylist()
    refused = run_mpirank("recommend", "model.h5", "--users", "visit.txt", cwd=tmp_path, status=2)
    assert "knows none" in refused.stderr
