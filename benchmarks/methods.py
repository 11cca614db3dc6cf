"""Every decoding method on the three real logs, at quota levels from 10% to 70%. Prints the docs' tables."""

import numpy as np

from real_logs import parser, promoting, setup
from slatepace.backtest.report import write_findings
from slatepace.backtest.study import run_backtest
from slatepace.backtest.tuning import OURS, OURS_OVER_TRAFFIC
from slatepace.schemas.policy import Policy

LEVEL = 0.3


def markdown(head, lines):
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [head, ["---"] * len(head), *lines]) + "\n"


def interval(found, form="+.1%"):
    return f"{found.value:{form}} ({found.low:{form}} to {found.high:{form}})" if found else "–"


def gap(found):
    if not found or found.low == found.high:
        return "–"
    return f"**{found.value:+.4f}**" if found.low > 0 or found.high < 0 else f"{found.value:+.4f}"


def own_hits(curve):
    """Each level's exposure and the promoted items' hits in 1,000 requests, by rising exposure."""
    found = [{name: each.value for name, each in point.measures.estimates.items()} for point in curve.points]
    return np.array(sorted((f["exposure"], 1000 * f["hits"] * f["share_of_hits"]) for f in found)).T


def hits_at_equal_exposure(comparison):
    """The mean of those hits over the exposures that both the traffic quota and a fixed weight reach."""
    curves = {curve.method: curve for curve in comparison.curves}
    pair = own_hits(curves[OURS_OVER_TRAFFIC]), own_hits(curves["fixed weight (WA)"])
    shared = np.linspace(max(each[0, 0] for each in pair), min(each[0, -1] for each in pair), 25)
    ours, fixed = (np.interp(shared, *each).mean() for each in pair)
    return f"The promoted items' hits in 1,000 requests: {ours:.1f}, and {fixed:.1f} with a fixed weight\n"


def method_lines(comparison):
    for curve in comparison.curves:
        point = next((each for each in curve.points if each.level == LEVEL), curve.points[0])
        found = {name: each.value for name, each in point.measures.estimates.items()}
        yield [
            curve.method,
            f"{found['ndcg@10']:.4f}",
            f"{found['met']:.0%}" if point.level else "–",
            f"{found['share']:.2f}",
            f"{found['exposure']:.2f}",
            f"{found['relevance_kept']:.1%}" if "relevance_kept" in found else "–",
            *(gap(curve.at_equal_exposure.get(name)) for name in (OURS, OURS_OVER_TRAFFIC)),
        ]


def summary(priced, default):
    ours = next(curve for curve in priced.comparison.curves if curve.method == OURS)
    found = [{name: each.value for name, each in point.measures.estimates.items()} for point in ours.points]
    ratios, steadiness = [each["exposure"] / each["share"] for each in found], default.steadiness
    lifts = [f"{p.objective} {p.served:+.4f} of {p.promised:+.4f}" for p in steadiness.promises if p.promised]
    return {
        "requests, users": f"{priced.requests:,}, {priced.users:,}",
        "hits lost to a 30% quota": interval(priced.prices[0].changes[0].hits),
        "feasible quotas met, worst level": f"{min(each['met'] for each in found):.1%}",
        "relevance of the optimum kept, worst level": f"{min(each['relevance_kept'] for each in found):.2%}",
        "exposure ÷ share, over levels": f"{min(ratios):.2f} to {max(ratios):.2f}",
        "NDCG of the default policy against relevance only": interval(default.contrasts[0].changes[0].ndcg),
        "slate changed by a ±5% preference": f"{steadiness.nudged:.1%}",
        "slate changed by opposite preferences": f"{steadiness.opposite:.0%}",
        "lift served of lift promised": ", ".join(lifts),
    }


def main():
    flags, summaries = parser(__doc__).parse_args(), {}
    for name in flags.logs:
        log, study, model = setup(name, flags)
        findings = run_backtest(log, promoting(LEVEL), study.model_copy(update={"every_method": True}), model)
        write_findings(findings, flags.out / name)
        summaries[name] = summary(findings.results, run_backtest(log, Policy(), study, model).results)
        head = [
            name,
            "NDCG",
            "met",
            "share",
            "exposure",
            "relevance kept",
            "against ours",
            "against ours over traffic",
        ]
        print(markdown(head, method_lines(findings.results.comparison)))
        print(hits_at_equal_exposure(findings.results.comparison), flush=True)
    labels = next(iter(summaries.values()))
    print(
        markdown(
            ["", *summaries], ([label, *(each[label] for each in summaries.values())] for label in labels)
        )
    )


if __name__ == "__main__":
    main()
