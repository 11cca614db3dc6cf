"""The report's charts, as inline SVG."""

import io
import math
from collections.abc import Callable
from itertools import zip_longest

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from slatepace.backtest.results import Comparison, Curve, Example, RuleCost
from slatepace.backtest.tuning import ALWAYS, OURS, OURS_OVER_TRAFFIC
from slatepace.schemas.outputs import Front

BLUE, ORANGE, GREY = "#1f5fbf", "#d9730d", "#8a8f98"
EXPOSURE = "position-weighted exposure of the matching items"
PANELS_ACROSS = 4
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


def figure_svg(draw: Callable[[Figure], None], width: float, height: float) -> str:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, text = Figure((width, height), layout="constrained"), io.StringIO()
        draw(figure)
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def svg(draw: Callable[[Axes], None], width: float = 5.2, height: float = 3.3) -> str:
    return figure_svg(lambda figure: draw(figure.subplots()), width, height)


def _plot_curve(axes: Axes, curve: Curve, colour: str, has_band: bool = False) -> None:
    found = [point.measures.estimates for point in curve.points]
    pairs = sorted((each["exposure"].value, each["ndcg@10"]) for each in found if "ndcg@10" in each)
    exposures, scores = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    marker = "o" if len(pairs) == 1 else "."
    axes.plot(exposures, [score.value for score in scores], marker=marker, label=curve.method, color=colour)
    if has_band:
        axes.fill_between(
            exposures, [s.low for s in scores], [s.high for s in scores], color=colour, alpha=0.1, lw=0
        )
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def trade_off(comparison: Comparison) -> str:
    """Our two curves, and the point with no quota."""

    def draw(axes: Axes) -> None:
        colours = {OURS: BLUE, OURS_OVER_TRAFFIC: ORANGE}
        for curve in comparison.curves:
            if curve.method in ALWAYS:
                _plot_curve(axes, curve, colours.get(curve.method, GREY), curve.method == OURS)
        axes.set(xlabel=EXPOSURE, ylabel="NDCG@10")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)

    return svg(draw, 9.5, 3.6)


def method_panels(comparison: Comparison) -> str:
    """A small chart for each other method that has levels, beside ours. All share their axes."""
    ours = next(curve for curve in comparison.curves if curve.method == OURS)
    others = [curve for curve in comparison.curves if curve is not ours and len(curve.points) > 1]
    rows = math.ceil(len(others) / PANELS_ACROSS)

    def draw(figure: Figure) -> None:
        panels = figure.subplots(rows, PANELS_ACROSS, sharex=True, sharey=True, squeeze=False)
        for axes, curve in zip_longest(panels.flat, others):
            if curve is None:
                axes.set_axis_off()
                continue
            _plot_curve(axes, ours, BLUE)
            _plot_curve(axes, curve, ORANGE)
            axes.set_title(curve.method, fontsize=10, color=ORANGE)
            axes.tick_params(labelbottom=True, labelsize=8)
        figure.supxlabel(EXPOSURE, fontsize=10)
        figure.supylabel("NDCG@10", fontsize=10)

    return figure_svg(draw, 9.5, 2.0 * rows + 0.3)


def position_profile(cost: RuleCost) -> str:
    def draw(axes: Axes) -> None:
        for offset, label, measures, colour in (
            (-0.2, "without", cost.before, GREY),
            (0.2, "with", cost.after, BLUE),
        ):
            shares = measures.by_position.get("share", []) if measures else []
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
