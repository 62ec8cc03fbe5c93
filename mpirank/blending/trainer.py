"""Training a blend: its parts without the held-out pairs, then the weights, then the parts on everything."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mpirank.blending import signals
from mpirank.blending.holdout import Clock, clock_of, hold_out, way_to_validate
from mpirank.blending.shares import shares_of
from mpirank.blending.signals import EASE, NEIGHBORS, SVD, Parts, Weights, signals_of, uses_bpr
from mpirank.blending.weighing import Weighing, fixed, weigh
from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.data import Dataset, Model, Pairs, State
from mpirank.errors import InputError
from mpirank.evaluation.scoring import evaluate
from mpirank.jit.dots import row_dots
from mpirank.linalg.tall import set_lengths
from mpirank.methods import METHODS
from mpirank.methods.blend import BlendSettings
from mpirank.methods.graphs import EASE_ITEMS, EASE_PART, parts_of_the_most_popular
from mpirank.methods.trainer import SparseTerm, Trainer, two_pairs
from mpirank.query.graph import graph_scores
from mpirank.query.users import rows_for
from mpirank.settings import MAX_NEIGHBORS, Settings, rounded
from mpirank.training.loop import train
from mpirank.training.starting import compile_kernels, start_from
from mpirank.wording import listed

_OF_BPR = ("factors", "epochs", "negatives", "regularization")
_MANY_PAIRS, _MOST_EPOCHS = 5_000_000, 40
# --init fits the weights again once one of these or the pairs has changed by so much. A tenth of those were held out.
_OF_THE_WEIGHTS, _GROWTH = ("regularization", "svd_factors", "neighbors", "ease_items"), 1.25
_WARM_SPEED = 3  # from an earlier model, DBPR takes so many times fewer epochs
_SVD_ITERATIONS = 6
_USUAL_NEIGHBORS = 100
_EASE_WORK_A_PAIR = 6000  # where inverting takes the cube of its items
# Beside a signal of popularity, a graph does best that leans less to popular items than it would alone.
_EXPONENTS = {"user_exponent": 0.5, "source_exponent": 0.8, "target_exponent": 0.5}


def _part_settings(blend: BlendSettings, method: str) -> Any:
    if method == "ease":  # its rows hold the negative weights too
        neighbors = min(2 * blend.neighbors, MAX_NEIGHBORS) if blend.neighbors else None
        return METHODS[method].settings(top_items=blend.ease_items, neighbors=neighbors)
    values = {
        "bpr": {name: getattr(blend, name) for name in _OF_BPR},
        "svd": {"factors": blend.svd_factors, "iterations": _SVD_ITERATIONS},
        "neighbors": {"neighbors": blend.neighbors, **_EXPONENTS},
    }
    return METHODS[method].settings(**values[method], seed=blend.seed)


def _default_ease_items(counts: np.ndarray) -> int:
    """As many as take about the time of another part, or 0 if those have too few of the pairs."""
    items = min(len(counts), EASE_ITEMS, int(rounded(np.cbrt(_EASE_WORK_A_PAIR * counts.sum()))))
    return items if parts_of_the_most_popular(counts)[items - 1] >= EASE_PART else 0


def _resolved(comm: Comm, dataset: Dataset, settings: Settings, warm: bool = False) -> Any:
    return METHODS[settings.method].trainer.resolve(comm, dataset.with_only(()), settings, warm)


def _has_new_pairs(comm: Comm, valid: Dataset, training: Dataset) -> bool:
    wanted = valid.pairs.renumbered(training.items.find_all(comm, valid.items))
    return comm.any(len(wanted.without(rows_for(comm, training, valid.users.local))))


def _part_of(model: Model, method: str) -> Model | None:
    """A blend's "bpr" or "svd", as far as fold-in and a new start need it."""
    if model.settings.method == method:
        return model
    if not (settings := model.facts["parts"].get(method)):
        return None
    if method not in model.cache:
        model.cache[method] = _made_part(model, method, settings)
    return model.cache[method]


def _made_part(model: Model, method: str, settings: dict[str, Any]) -> Model:
    width = settings["factors"]
    items = model.item_arrays["bpr"] if method == "bpr" else model.item_vectors[:, -1 - width : -1]
    users = {"factors": model.user_vectors[:, :width]} if method == "bpr" else {}
    arrays = {"factors": np.ascontiguousarray(items), "counts": model.item_arrays["counts"]}
    return Model(METHODS[method].settings(**settings), model.seen, users, arrays, {})


class BlendTrainer(Trainer):
    """Its steps are DBPR's epochs. The other parts are quick, and are made between steps."""

    popular_part = signals.POPULARITY
    score_parts = staticmethod(shares_of)

    @staticmethod
    def resolve(comm: Comm, dataset: Dataset, given: BlendSettings, warm: bool) -> BlendSettings:
        if given.repeats and not comm.any(dataset.pairs.repeats):
            older = "; a data set of format 1 must be prepared again" * bool(
                dataset.origin.get("from_format_1")
            )
            raise InputError(
                f"--repeats has nothing to learn from: no user has an item twice in this data{older}"
            )
        if given.validate_by in ("time", "last"):
            dataset.times()
        bpr = _resolved(comm, dataset, _part_settings(given, "bpr"))
        # Beside the other parts DBPR may fit the pairs more closely, if there are enough of them.
        if (pairs := dataset.shape(comm).pairs) < _MANY_PAIRS:
            bpr.epochs = given.epochs or max(bpr.epochs, min(2 * bpr.epochs, _MOST_EPOCHS))
        if given.regularization is None:
            bpr.regularization = rounded(np.clip((300_000 / pairs) ** 0.6, 0.6, 1) * bpr.regularization)
        svd, graph = (_resolved(comm, dataset, _part_settings(given, name)) for name in ("svd", "neighbors"))
        if (ease_items := given.ease_items) is None:
            ease_items = _default_ease_items(dataset.item_totals(comm))
        return replace(
            given,
            **{name: getattr(bpr, name) for name in _OF_BPR},
            svd_factors=min(svd.factors, given.svd_factors or 2 * bpr.factors),
            neighbors=given.neighbors or min(graph.neighbors, _USUAL_NEIGHBORS),
            ease_items=min(ease_items, len(dataset.items)),
            validate_by=given.validate_by or way_to_validate(comm, dataset, given.repeats),
        )

    @staticmethod
    def warm_up(settings: BlendSettings) -> None:
        """Each part warms its own kernels up. These are those that weigh them."""
        comm, toy, vectors = alone(), two_pairs(), np.ones((2, settings.factors or 1), np.float32)
        signals.smoothed(comm, Trainer(comm, toy, settings).model_of(vectors, vectors))
        graph = train(comm, toy, _part_settings(settings, "neighbors"))
        evaluate(comm, graph, two_pairs(1, 0), [1])
        graph_scores(comm, graph, toy.pairs, toy.pairs)
        row_dots(vectors, toy.pairs.items, vectors, toy.pairs.items, np.empty(2, np.float32))

    @staticmethod
    def fold_in(comm: Comm, model: Model, pairs: Pairs) -> np.ndarray:
        pairs, columns = Pairs(pairs.offsets, pairs.items), []
        if bpr := _part_of(model, "bpr"):
            columns.append(METHODS["bpr"].trainer.fold_in(comm, bpr, pairs))
        if svd := _part_of(model, "svd"):
            columns.append(
                set_lengths(METHODS["svd"].trainer.fold_in(comm, svd, pairs), model.facts["weights"][SVD])
            )
        return np.hstack([*columns, np.ones((pairs.user_count, 1), np.float32)])

    @staticmethod
    def sparse_term(comm: Comm, model: Model, pairs: Pairs) -> SparseTerm | None:
        return signals.sparse_term(comm, model, pairs)

    def guide(self, valid: Dataset | None, metric: str, earlier: Model | None) -> None:
        comm, settings = self.comm, self.settings
        if valid and not comm.any((self.dataset.users.match(comm, valid.users.local) >= 0).any()):
            raise InputError(
                "the training data has none of the validation data's users, so no weight can be fitted"
            )
        if valid and not settings.repeats and not _has_new_pairs(comm, valid, self.dataset):
            raise InputError(
                "every validation pair is in the training data too, or has an unknown item, so no weight can be fitted"
            )
        self._valid, self._metric, self._start = valid, metric, earlier and _part_of(earlier, "bpr")
        self._clock = (
            clock_of(comm, self.dataset, settings.repeats) if settings.validate_by == "time" else None
        )
        self._weighing: Weighing | None = None
        self._split = None
        self._saved: State | None = None
        if not valid and earlier and (kept := self._weighing_of(earlier)):
            self._weighing = kept
        elif not valid:
            self._split = hold_out(comm, self.dataset, settings)
            self._weighing = None if self._split else fixed(settings)
        self._last_epochs = -(-settings.epochs // _WARM_SPEED) if self._start else settings.epochs
        self.step_count = self._last_epochs + settings.epochs * bool(self._split)

    def _weighing_of(self, earlier: Model) -> Weighing | None:
        """An earlier blend's weights, if they were fitted for these signals, from parts like ours."""
        facts, pairs = earlier.facts, self.comm.total(len(self.dataset.pairs))
        if list(facts.get("weights", ())) != signals_of(self.settings):
            return None
        sizes = [
            (getattr(earlier.settings, name) or 0, getattr(self.settings, name)) for name in _OF_THE_WEIGHTS
        ]
        if any(max(both) > _GROWTH * min(both) for both in [(facts["fitted_on_pairs"], pairs), *sizes]):
            return None
        return Weighing(
            facts["weights"], "those of the earlier model", facts["scores"], facts["fitted_on_pairs"]
        )

    def _epochs(self, dataset: Dataset, start: Model | None) -> Iterator[dict[str, float]]:
        """Train DBPR, or carry on from the checkpoint."""
        comm, kind, saved = self.comm, METHODS["bpr"], self._saved
        given = replace(
            _part_settings(self.settings, "bpr"), **({"epochs": self._last_epochs} if start else {})
        )
        given = kind.settings(**saved.numbers["settings"]) if saved else given
        settings = _resolved(comm, dataset, given, warm=start is not None)
        compile_kernels(comm, settings, validates=False)
        self._bpr, self._saved = kind.trainer(comm, dataset.with_only(()), settings), None
        if saved:
            users, items = self._places()
            rows = {"factors": saved.users["factors"][users]}, {"factors": saved.items["factors"][items]}
            self._bpr.restore(State(*rows, saved.numbers["bpr"]))
        elif start:
            start_from(self._bpr, start)
        for figures in self._bpr.steps():
            self.done += 1
            yield figures

    def steps(self) -> Iterator[dict[str, float]]:
        if self._split and not self._weighing:
            training, held_out, _ = self._split
            # Not from an earlier model, which has seen what is held out.
            yield from self._epochs(training, None)
            parts = self._parts(training, self._clock and self._clock.rewound(), self._bpr.finish(), None)
            self._weighing, self._split = weigh(self.comm, parts, held_out, self._metric), None
            del parts, training
        if not self._weighing or uses_bpr(self._weighing.weights):
            yield from self._epochs(self.dataset, self._start)

    def _parts(
        self, dataset: Dataset, clock: Clock | None, bpr: Model | None, weights: Weights | None
    ) -> Parts:
        """Those that the weights need, or without weights all."""
        comm, settings = self.comm, self.settings
        svd_settings = _part_settings(settings, "svd")
        svd_settings.factors = min(svd_settings.factors, *dataset.shape(comm)[:2])
        svd = train(comm, dataset, svd_settings) if not weights or weights[SVD] else None
        graphs = {NEIGHBORS: train(comm, dataset, _part_settings(settings, NEIGHBORS))}
        if weights.get(EASE) if weights else settings.ease_items:
            graphs[EASE] = train(comm, dataset, _part_settings(settings, EASE))
        seen, columns = signals.seen_and_columns(comm, dataset, clock, settings.repeats)
        return Parts(
            settings, seen, clock, columns, bpr, signals.smoothed(comm, bpr) if bpr else None, svd, graphs
        )

    def finish(self) -> Model:
        comm, known = self.comm, self._weighing and self._weighing.weights
        bpr = self._bpr.finish() if not known or uses_bpr(known) else None
        parts = self._parts(self.dataset, self._clock, bpr, known)
        if not (weighing := self._weighing):
            assert self._valid
            weighing = weigh(comm, parts, self._valid, self._metric)
        kept = ", ".join(f"{name} {weight:.3g}" for name, weight in weighing.weights.items() if weight)
        dropped = [name for name, weight in weighing.weights.items() if not weight]
        comm.say(f"weights: {kept}" + (f"; dropped {listed(dropped, 'and')}" if dropped else ""))
        comm.say(f"weights: {weighing.verdict}")
        model = parts.blended(weighing.weights)
        return replace(model, facts=model.facts | weighing._asdict())

    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """Where DBPR's users and items are among this rank's of the whole data, which a checkpoint is laid out by."""
        ours, theirs = self.dataset, self._bpr.dataset
        users, items = (
            ours.users.find(self.comm, theirs.users.local),
            ours.items.find(self.comm, theirs.items.local),
        )
        return users - ours.users.share.start, items - ours.items.share.start

    def state(self) -> State:
        state, sides = self._bpr.state(), []
        for ids, places, arrays in zip(
            (self.dataset.users, self.dataset.items), self._places(), (state.users, state.items), strict=True
        ):
            sides.append({"factors": np.zeros((ids.share.count, self.settings.factors), np.float32)})
            sides[-1]["factors"][places] = arrays["factors"]
        numbers = {"bpr": state.numbers, "settings": self._bpr.settings.as_dict(), "weighing": self._weighing}
        return State(sides[0], sides[1], numbers | {"done": self.done})

    def restore(self, state: State) -> None:
        self.done, self._saved = state.numbers["done"], state
        self._weighing = state.numbers["weighing"] and Weighing(*state.numbers["weighing"])
