"""The report's charts, as inline SVG."""

import io
from collections.abc import Callable

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from slatepace.backtest.results import Comparison, Example, RuleCost
from slatepace.schemas.outputs import Front

BLUE, ORANGE, GREY = "#1f5fbf", "#d9730d", "#8a8f98"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "slatepace",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


def svg(draw: Callable[[Axes], None], width: float = 5.2, height: float = 3.3) -> str:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, text = Figure((width, height), layout="constrained"), io.StringIO()
        draw(figure.subplots())
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def trade_off(comparison: Comparison) -> str:
    def draw(axes: Axes) -> None:
        own = {"ours": BLUE, "ours, over traffic": ORANGE}
        for number, curve in enumerate(comparison.curves):
            found = [point.measures.estimates for point in curve.points]
            pairs = sorted((each["exposure"].value, each["ndcg@10"]) for each in found if "ndcg@10" in each)
            exposures, scores = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
            colour = own.get(curve.method, matplotlib.colormaps["tab20b"](number * 3 % 20))
            look = {"linewidth": 2.4, "zorder": 3} if curve.method in own else {"linewidth": 1}
            marker = "osD^vP"[number % 6] if len(pairs) == 1 else "."
            axes.plot(
                exposures, [s.value for s in scores], marker=marker, label=curve.method, color=colour, **look
            )
            if curve.method == "ours":
                axes.fill_between(
                    exposures, [s.low for s in scores], [s.high for s in scores], color=BLUE, alpha=0.08
                )
        axes.set(xlabel="position-weighted exposure of the matching items", ylabel="NDCG@10")
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=9)

    return svg(draw, 9.5, 4.2)


def position_profile(price: RuleCost) -> str:
    def draw(axes: Axes) -> None:
        for offset, label, measures, colour in (
            (-0.2, "without", price.before, GREY),
            (0.2, "with", price.after, BLUE),
        ):
            shares = measures.by_position.get("share", [])
            positions = [position + offset for position in range(1, len(shares) + 1)]
            axes.bar(positions, shares, 0.4, label=f"{label} the rule", color=colour)
        axes.set(xlabel="position", ylabel="share of matching items")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)

    return svg(draw)


def multiplier_paths(examples: list[Example]) -> str:
    def draw(axes: Axes) -> None:
        for number, (example, colour) in enumerate(zip(examples, (BLUE, ORANGE, GREY), strict=False), 1):
            path = list(enumerate(example.multipliers, 1))
            axes.plot(*zip(*path, strict=True), color=colour, label=f"example {number}")
            placed = [point for point, item in zip(path, example.after, strict=False) if item.matches]
            axes.scatter([x for x, _ in placed], [y for _, y in placed], color=colour, zorder=3)
        axes.set(xlabel="position", ylabel="λ")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)

    return svg(draw)


def front_chart(front: Front) -> str:
    """The two objectives that prices move furthest, relative to their size."""
    points = [point.objectives for point in front.points if point.prices is not None]

    def reach(name: str) -> float:
        values = [point[name] for point in points]
        return (max(values) - min(values)) / (max(values) or 1)

    across, up = (sorted(points[0], key=reach, reverse=True) * 2)[:2]

    def draw(axes: Axes) -> None:
        for label, shown, colour, marker in (
            ("with prices", points[1:], BLUE, "o"),
            ("without", points[:1], ORANGE, "s"),
        ):
            axes.scatter(
                [p[across] for p in shown], [p[up] for p in shown], color=colour, marker=marker, label=label
            )
        axes.set(xlabel=across, ylabel=up)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)

    return svg(draw)
