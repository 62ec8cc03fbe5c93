from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest

import mpirank
from mpirank.comm.threads import alone
from mpirank.data.events import tallied
from mpirank.data.generator import generate
from mpirank.ingest.inputs import read_data
from mpirank.ingest.options import ReadOptions
from mpirank.methods.popular import PopularSettings
from mpirank.operations.inputs import open_model
from mpirank.reporting.findings import Entry, examine
from mpirank.reporting.leads import leads
from mpirank.reporting.page import render
from mpirank.reporting.quality import Bands, Quality
from mpirank.settings import LogRecipe
from mpirank.training.loop import train
from tests.support import run_mpirank

MARKUP = "<script>$\\x{$ & {{7}}"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts += filter(None, [text.strip()])


def table(pairs):
    users, items = zip(*pairs, strict=True)
    return pa.table({"user": users, "item": items})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Models of all three methods, with markup in every id, title and file name."""
    folder, random = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    likes = [
        [
            f"{MARKUP}u{user},{MARKUP}i{2 * item + user % 2}\n"
            for item in random.permutation(20)[: 6 + user % 7]
        ]
        for user in range(80)
    ]
    for name, part in (("train.csv", slice(2, None)), ("test.csv", slice(2))):
        (folder / name).write_text("user,item\n" + "".join(row for rows in likes for row in rows[part]))
    titles = "".join(f"{MARKUP}i{item},<b>Film {item}</b>\n" for item in range(40))
    (folder / "titles.csv").write_text(f"item,title\n{titles}")
    log = folder / "train.csv"
    mpirank.BPR(factors=16, epochs=10).fit(log, valid=folder / "test.csv").save(folder / f"_{MARKUP}.h5")
    mpirank.SVD(factors=4).fit(log).save(folder / "svd.h5")
    mpirank.Popular().fit(log).save(folder / "popular.h5")
    return folder


def test_the_page_has_the_evaluators_figures_and_keeps_all_names_as_text(folder):
    models, output = [folder / f"_{MARKUP}.h5", folder / "svd.h5"], folder / "report.html"
    run_mpirank(
        "report",
        *models,
        "--test",
        folder / "test.csv",
        "--titles",
        folder / "titles.csv",
        "-k",
        5,
        "-o",
        output,
    )
    page = Page(output.read_text())
    for name, path in [*((path.name, path) for path in models), ("most popular", folder / "popular.h5")]:
        figures, row = (
            mpirank.load(path).evaluate(folder / "test.csv", 5),
            page.texts.index(name, page.texts.index("Coverage@5")),
        )
        assert page.texts[row + 7 : row + 9] == [
            f"{figures['ndcg@5']:.4f}",
            f"± {figures['ci95_ndcg@5']:.4f}",
        ]
    assert {"Training loss", "Validation ndcg@10", "Singular values"} <= set(page.texts)
    assert page.tags.count("svg") == 7
    assert not {"script", "b", "link", "img"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)

    user = page.texts[page.texts.index("User") + 1]
    best = mpirank.load(models[0]).recommend([user], k=5)["item"].to_pylist()
    listed = page.texts.index(models[0].name, page.texts.index(user)) + 1
    titled = [text for item in best for text in (f"<b>Film {item.removeprefix(MARKUP + 'i')}</b>", item)]
    assert page.texts[listed : listed + 10] == titled


def test_without_test_data_it_shows_no_quality(folder):
    entries = [Entry(name, open_model(alone(), folder / name)) for name in ("popular.h5", "svd.h5")]
    page = Page(render(examine(alone(), entries, None, None, 10)))
    assert "Quality" not in page.texts
    assert {"Singular values", "Where the time went", "Sample recommendations"} <= set(page.texts)


def test_bands_agree_with_a_count_by_hand():
    # Items a, b, c and d have 4, 2, 1 and 1 users. So the lists of 1 are c for ann and bo, and b for cy.
    seen = [
        ("ann", "a"),
        ("ann", "b"),
        ("bo", "a"),
        ("bo", "b"),
        ("bo", "d"),
        ("cy", "a"),
        ("di", "a"),
        ("di", "c"),
    ]
    held_out = [("ann", "d"), ("bo", "c"), ("cy", "b"), ("cy", "c")]
    training, test = (read_data(alone(), table(pairs), ReadOptions()) for pairs in (seen, held_out))
    findings = examine(
        alone(), [Entry("popular", train(alone(), training, PopularSettings()))], test, None, 1
    )
    (quality,) = [model.quality for model in findings.models]
    assert findings.setup.popularity.labels() == findings.setup.activity.labels() == ["≤ 1", "2", "> 2"]
    assert [mean for mean, _ in quality.ndcg_by_activity] == [1, 0, 1]
    assert [band and band[0] for band in quality.recall_by_popularity] == [pytest.approx(1 / 3), 1, None]
    assert [mean for mean, _ in quality.listed_by_popularity] == pytest.approx([2 / 3, 1 / 3, 0])
    assert render(findings).count('class="hit"') == 4


def test_equal_counts_make_one_band():
    assert Bands.of_equal_weight(alone(), np.full(9, 3)).labels() == ["all"]


def test_a_model_is_never_replaced_by_its_report(folder):
    assert (
        "also an input" in run_mpirank("report", folder / "svd.h5", "-o", folder / "svd.h5", status=2).stderr
    )


def test_a_recent_popularity_model_is_banded_by_all_of_its_data(generated_log):
    training, test = (part._dataset for part in mpirank.split(generated_log))
    models = [train(alone(), training, PopularSettings(since=since)) for since in (None, "2024-12-20")]
    of_all, of_recent = (examine(alone(), [Entry("", model)], test, None, 10) for model in models)
    assert of_recent.setup.popularity == of_all.setup.popularity
    assert max(mean for mean, _ in of_recent.models[0].quality.recall_by_popularity) < 0.9


def test_the_baselines_agree_with_lists_made_by_hand():
    log = pa.concat_tables(
        generate(alone(), LogRecipe(users=200, items=60, interactions=900, trends=0.7, repeats=0.5))
    )
    training, test = mpirank.split(log, repeats=True)
    model = mpirank.Popular().fit(training)._model
    seen = replace(model.seen, pairs=tallied(training._dataset.pairs), origin={"tallied": True})
    entries = [Entry("plain", model), Entry("counting", replace(model, seen=seen))]
    findings = examine(alone(), entries, test._dataset, None, 5, repeats=True)

    items, recent = seen.items.local.to_pylist(), model.item_arrays["recent"]
    trending, tallies = [items[item] for item in np.argsort(-recent, kind="stable")], {}
    users = seen.users.local.take(seen.pairs.users()).to_pylist()
    for user, item, count, time in zip(
        users, seen.pairs.items, seen.pairs.values, seen.pairs.times, strict=True
    ):
        tallies.setdefault(user, []).append((count, time, recent[item], items[item]))
    lists = {"recently popular": [], "buy again": []}
    for user in test._dataset.users.local.to_pylist():
        own = [tally[-1] for tally in sorted(tallies.get(user, []), reverse=True)]
        for rows, listed in zip(lists.values(), (trending, dict.fromkeys(own + trending)), strict=True):
            rows += [{"user": user, "item": item, "rank": rank} for rank, item in enumerate(listed, 1)]
    for finding, (name, rows) in zip(findings.models[2:], lists.items(), strict=True):
        expected = mpirank.evaluate(pa.Table.from_pylist(rows), test, 5, repeats=True)
        assert finding.name == name
        assert finding.quality.figures["ndcg@5"] == pytest.approx(expected["ndcg@5"])
    cut = test.info()["origin"]["split"]["cut"]
    assert f"by time, at {cut[:10]} {cut[11:19]} UTC, with repeats" in Page(render(findings)).texts


@pytest.mark.parametrize(
    ("gains", "clear"),
    [([0.01, 0.02] * 20, True), ([0.3, -0.25] * 20, False), ([0.0] * 40, False), ([0.1, np.nan] * 20, None)],
)
def test_a_lead_is_judged_user_by_user(gains, clear):
    usual = np.linspace(0.3, 0.7, 40)  # users differ by far more than the first gain
    qualities = [
        Quality({"ndcg": np.nanmean(values)}, [], [], [], {"ndcg": values})
        for values in (0 * usual, usual + gains, usual)
    ]
    lead = leads(alone(), qualities).get("ndcg")
    assert (lead and (lead.leader, lead.rival, lead.is_clear)) == (None if clear is None else (1, 2, clear))


def test_only_a_clear_winner_is_marked(folder):
    def page_of(*names):
        mpirank.report([folder / name for name in names], folder / "won.html", test=folder / "test.csv")
        return (folder / "won.html").read_text()

    (folder / "twin.h5").write_bytes((folder / "svd.h5").read_bytes())
    alone_ahead, tied = page_of("svd.h5"), page_of("svd.h5", "twin.h5")
    assert (alone_ahead.count('class="best"'), "No clear winner" in alone_ahead) == (7, False)
    assert (tied.count('class="best"'), "No clear winner" in tied) == (0, True)
