"""Draws what race.py has kept in WORK, and prints it as tables."""

import argparse
import statistics
import sys
import textwrap
from pathlib import Path

import matplotlib
from harness import NEARLY, in_words, row, table, times
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from race_results import ALS_PEERS, OURS, SETS, K, Results

# The best published NDCG@20 on the same split.
RECORDS = {"Gowalla": ("NESCL", 0.1617), "Yelp2018": ("LightGCN with BSL", 0.0617)}
OUR_COLOUR = "#d1400f"
OUR_MARKERS = {"blend": "*", "bpr": "o", "als": "s", "svd": "D", "neighbors": "^", "ease": "P"}
# A family of methods has one marker, whoever made it, and a library has one colour.
PEER_STYLES = {
    "implicit ALS": ("#0072b2", "s"),
    "implicit BPR": ("#0072b2", "o"),
    "irspack iALS": ("#009e73", "s"),
    "irspack RP3β": ("#009e73", "^"),
    "irspack EASE": ("#009e73", "P"),
    "cornac BPR": ("#8e5bb5", "o"),
    "scikit-learn SVD": ("#444444", "D"),
}


def panel(axes, results: Results) -> None:
    drawn = [who for who in [*OUR_MARKERS, *PEER_STYLES] if who in results.runs]
    for who in drawn:
        marks = results.curve(who)
        if who in OURS:
            size, label = 14 if who == "blend" else 7, f"mpirank {who}"
            style = {"color": OUR_COLOUR, "marker": OUR_MARKERS[who], "ms": size, "mec": "white", "mew": 0.5}
            style |= {"ls": "", "zorder": 3}
        else:
            (colour, marker), label = PEER_STYLES[who], who
            style = {"color": colour, "marker": marker, "ms": 6, "mfc": "white", "markevery": [-1], "lw": 1.3}
            style |= {"ls": "-" if len(marks) > 1 else ""}
        axes.plot([mark.seconds for mark in marks], [mark.ndcg for mark in marks], label=label, **style)
    top = results.best(drawn).ndcg
    if results.name in RECORDS:
        holder, record = RECORDS[results.name]
        axes.axhline(record, color="#666666", ls="--", lw=1, label="best published")
        axes.text(0.02, record, holder, transform=axes.get_yaxis_transform(), va="bottom", color="#555555")
        top = max(top, record)
    # What is far below would squeeze the rest together, so it is named under the panel.
    bottom = 0.95 * min(0.7 * top, *(results.best([who]).ndcg for who in drawn if who in OURS))
    shown = [mark.seconds for mark in results.marks(drawn) if mark.ndcg > bottom]
    axes.set(
        xscale="log", xlim=(min(shown) / 1.8, max(shown) * 1.6), ylim=(bottom, top + 0.1 * (top - bottom))
    )
    below = [
        best for who in ["popular", *drawn] if (best := results.best([who])).ndcg < bottom or who == "popular"
    ]
    words = ", ".join(f"{mark.who} {mark.ndcg:.3f}".replace(" ", "\N{NO-BREAK SPACE}") for mark in below)
    axes.set_xlabel(textwrap.fill(f"Not shown: {words}", 42), color="#555555", size=8.5)
    axes.set_title(results.name, fontweight="bold")
    axes.xaxis.set(major_formatter=FuncFormatter(lambda at, _: f"{at:g} s"), minor_locator=NullLocator())
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if max(shown) < 50 * min(shown) else (1,)))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.grid(color="#e8e8e8")
    axes.spines[["top", "right"]].set_visible(False)


def draw(everything: list[Results], path: Path) -> None:
    """On a white ground of its own, so that it can be read on a dark page. Text stays text, which keeps it small."""
    fonts = {"svg.fonttype": "none", "font.size": 9.5, "font.sans-serif": ["DejaVu Sans", "Arial"]}
    with matplotlib.rc_context(fonts | {"svg.hashsalt": "race"}):
        figure = Figure(figsize=(9.6, 6.8), layout="constrained", facecolor="white")
        places, entries = figure.subplots(2, 3).ravel(), {}
        for axes, results in zip(places, everything, strict=False):
            panel(axes, results)
            entries |= dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
        for axes in places[len(everything) :]:
            axes.axis("off")
        labels = sorted(
            entries, key=lambda label: (not label.startswith("mpirank"), label == "best published")
        )
        places[-1].legend([entries[label] for label in labels], labels, loc="center", frameon=False)
        figure.supxlabel(
            "Time to train. mpirank has its default settings, and the others are tuned.", size=10.5
        )
        figure.supylabel(f"NDCG@{K} on the test set", size=10.5)
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def against_als(everything: list[Results]) -> None:
    columns = ["its best", "first there", "seconds", "ours", "its score", "seconds", "lead"]
    table(f"Time to come within {1 - NEARLY:.1%} of tuned ALS's best NDCG@{K}", "data", *columns)
    leads, missed = {}, []
    for results in everything:
        best = results.best(ALS_PEERS).ndcg
        theirs, ours = (results.first_at(NEARLY * best, names) for names in (ALS_PEERS, OURS))
        if ours:
            leads[results.name] = theirs.seconds / ours.seconds
        else:
            missed.append(results.name)
        shown, lead = ours or results.best(OURS), times(leads[results.name]) if ours else "not reached"
        factors = results.searches[theirs.who]["settings"]["factors"]
        peer = f"{theirs.who}, {factors} factors, {theirs.steps} iterations"
        row(
            results.name,
            f"{best:.4f}",
            peer,
            theirs.seconds,
            shown.who,
            f"{shown.ndcg:.4f}",
            shown.seconds,
            lead,
        )
    if leads:
        weakest, mean = min(leads, key=leads.get), statistics.geometric_mean(leads.values())
        print(
            f"\nGeometric mean of {len(leads)}: {times(mean)}. Least: {times(leads[weakest])}, on {weakest}."
        )
    if missed:
        print(f"\nThe weakest case: no default of ours gets there on {' or '.join(missed)}.")


def against_the_best(everything: list[Results]) -> None:
    columns = ["best peer", f"NDCG@{K}", "seconds", "blend", "seconds", "gain", "best published"]
    table("The blend against the best peer", "data", *columns)
    for results in everything:
        peer, ours = results.best(list(PEER_STYLES)), results.best(["blend"])
        record = "{1:.4f}, {0}".format(*RECORDS[results.name]) if results.name in RECORDS else ""
        cells = f"{peer.ndcg:.4f}", peer.seconds, f"{ours.ndcg:.4f}", ours.seconds
        row(results.name, peer.who, *cells, f"{ours.ndcg / peer.ndcg - 1:+.1%}", record)


def everyone(everything: list[Results]) -> None:
    def cell(results: Results, who: str) -> str:
        if who not in results.runs:
            return "too large" if who in results.notes["left out"] else "not run yet"
        best, run = results.best([who]), results.runs[who]
        signs = "†" * (len(run["seconds"]) < 3) + "‡" * run["cut"]
        return f"{best.recall:.4f} / {best.ndcg:.4f}, {best.seconds:.3g} s{signs}"

    table(f"Recall@{K} / NDCG@{K} and seconds, at a curve's best", "", *(one.name for one in everything))
    for who in [*OURS, *PEER_STYLES]:
        row(f"mpirank {who}" if who in OURS else who, *(cell(results, who) for results in everything))
    row("test users scored", *(f"{results.notes['users']:,}" for results in everything))
    row("cap on an iterative peer", *(f"{results.notes['cap']} s" for results in everything))
    print("\nTimes are medians of alternating runs. † Fewer than three runs. ‡ Cut at the cap.")


def searches(everything: list[Results]) -> None:
    table("The peers' settings", "data", "peer", "settings", "trials", "seconds of search")
    for results in everything:
        for who, found in results.searches.items():
            settings = {name: value for name, value in found["settings"].items() if name != "steps" or value}
            row(results.name, who, in_words(settings), found["trials"], found["seconds"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    picture = Path(__file__).parents[2] / "docs" / "race.svg"
    parser.add_argument("-o", "--output", type=Path, default=picture, help="an .svg or .png; docs/race.svg")
    options = parser.parse_args()
    kept = [Results(options.work, name) for name in SETS]
    if not (kept := [results for results in kept if {"popular", *ALS_PEERS} <= results.runs.keys()]):
        sys.exit(f"{options.work} has no results; run race.py first")
    draw(kept, options.output)
    for section in against_als, against_the_best, everyone, searches:
        section(kept)
