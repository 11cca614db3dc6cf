"""The backtest's trade-off curve with each kind of scorer: SASRec, a language model, and supplied scores."""

import sys

import numpy as np
from matplotlib.figure import Figure

from methods import markdown
from real_logs import ROOT, parser, promoting, setup
from slatepace.backtest.report import write_findings
from slatepace.backtest.study import run_backtest, visits_for
from slatepace.backtest.training import as_indices, histories_of
from slatepace.backtest.tuning import OURS
from slatepace.files.log import Log
from slatepace.files.models import load_model
from slatepace.schemas.candidates import CandidateList

SUPPLIED = 300


def with_supplied_scores(log, study, model):
    """Stands in for a team's own ranker: each request brings the best candidates by the model's logits."""
    index, requests = {item: number for number, item in enumerate(model.scorer.items)}, []
    histories = histories_of(log, model.card.positive_types, np.inf)
    for visit in visits_for(log, study, model.card.positive_types)[1]:
        entries = histories.get(visit.request.user_id, [])
        past = np.array(
            [index[item] for time, _, item in entries if time < visit.time and item in index], int
        )
        scores = model.scorer.start([past], 0).score(None)[0]
        scores[past] = -np.inf
        best = np.argsort(-scores)[:SUPPLIED]
        listed = CandidateList.of([model.scorer.items[n] for n in best], scores[best].tolist())
        requests.append(visit.request.model_copy(update={"candidates": listed}))
    return Log.of([*log.events(), *requests], log.item_versions)


def language_model(log, study, model, folder):
    if not folder.exists():
        sys.path.append(str(ROOT))
        from examples.scorers.semantic_model import train_semantic_model

        histories = as_indices(histories_of(log, model.card.positive_types, study.split))
        train_semantic_model(*histories, model.scorer, folder)
    return load_model(f"hf:{folder}")


def main():
    flags = parser(__doc__)
    flags.set_defaults(requests=600)
    flags = flags.parse_args()
    (log, study, model), figure, lines = setup("film", flags), Figure((5.5, 3.4), layout="constrained"), []
    axes = figure.subplots()
    for name, each_log, each_model in (
        ("SASRec with its blend", log, model),
        (
            "GPT-2 on semantic ids",
            log,
            language_model(log, study, model, flags.out / f"semantic-{study.split:.0f}"),
        ),
        ("supplied scores", with_supplied_scores(log, study, model), None),
    ):
        findings = run_backtest(each_log, promoting(relevance_budget=0), study, each_model)
        write_findings(findings, flags.out / name.split()[0].lower())
        curve = next(curve for curve in findings.results.comparison.curves if curve.method == OURS)
        found = [
            {key: each.value for key, each in point.measures.estimates.items()} for point in curve.points
        ]
        axes.plot(
            [each["exposure"] for each in found], [each["ndcg@10"] for each in found], marker=".", label=name
        )
        met = min(findings.results.prices[0].met, *(each["met"] for each in found))
        lines.append([name, f"{met:.0%}", *(f"{each['ndcg@10']:.3f}" for each in found[::2])])
    print(markdown(["scorer", "quotas met", "NDCG@10 at 10%", "30%", "50%", "70%"], lines))
    axes.set(xlabel="exposure of the promoted items", ylabel="NDCG@10")
    axes.legend()
    figure.savefig(flags.out / "scorers.png", dpi=90)


if __name__ == "__main__":
    main()
