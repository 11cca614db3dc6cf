"""`slatepace status`."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slatepace.cli.bus_options import Broker, Prefix, since_time
from slatepace.cli.common import print_lines, print_table
from slatepace.cli.log_options import PolicyFiles
from slatepace.schemas.errors import SettingsError, SlatepaceError

if TYPE_CHECKING:
    from slatepace.ranking.delivery import CampaignDelivery, FloorStanding
    from slatepace.ranking.status import RuleStatus

SHOWN_VALUES = 20


def status(
    folder: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="DIR", help="A replay's output or serve's data folder, in place of Kafka."
        ),
    ] = None,
    policy: PolicyFiles = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Only slates since this time, or this long ago.", show_default="1h on Kafka"
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    broker: Broker = None,
    prefix: Prefix = None,
) -> None:
    """Show how each live rule fares: how often it is met, what it costs, and what it has delivered."""
    if (broker or prefix) if folder else policy:
        raise SettingsError(
            "give --from with any --policy, or else --broker and --prefix for the live policies"
        )

    from slatepace.cli.explaining import folder_lines
    from slatepace.files.policy import read_policies
    from slatepace.ranking.delivery import campaign_deliveries, floor_standings
    from slatepace.ranking.status import rule_statuses
    from slatepace.schemas.outputs import Pacing, Recommendation
    from slatepace.state.snapshot import Snapshot

    start, snapshot = since_time(since if folder else since or "1h"), Snapshot()
    if folder:
        logs = folder / "log" if (folder / "log").is_dir() else folder
        if not any(folder_lines(logs, "recommendations")):
            raise SlatepaceError(f"{folder} holds no recommendations")
        for each in read_policies(policy or ()):
            snapshot.put_policy(each)
    else:
        from slatepace.streams.kafka.live import live_snapshot
        from slatepace.streams.kafka.reading import read_topic
        from slatepace.streams.kafka.settings import BusSettings

        settings = BusSettings.read(broker=broker, prefix=prefix)
        snapshot = live_snapshot(settings, with_items=False, with_traffic=True)

    def read(topic: str, model: Any) -> Iterator[Any]:
        for line in folder_lines(logs, topic) if folder else read_topic(settings, topic, start):
            # A server may be in the middle of a line, and leaves a forgotten user's blank.
            with suppress(ValueError):
                yield model.model_validate_json(line)

    answers = (
        each
        for each in read("recommendations", Recommendation)
        if not folder or each.timestamp >= (start or 0)
    )
    rules = rule_statuses(snapshot.variants if policy or not folder else [], answers, read("pacing", Pacing))
    campaigns, floors = (
        ([], []) if folder else (campaign_deliveries(snapshot, time.time()), floor_standings(snapshot))
    )
    if as_json:
        paced = {
            "campaigns": [each._asdict() for each in campaigns],
            "floors": [each._asdict() for each in floors],
        }
        typer.echo(json.dumps({"rules": [each.model_dump() for each in rules]} | paced, indent=2))
    elif not rules:
        typer.echo("There are no rules.")
    else:
        print_table(
            ("surface", "rule", "kind", "slates", "met", "relevance cost", "lately"), map(_row, rules)
        )
        print_lines([*map(_campaign_line, campaigns), *map(_floor_line, floors)])


def _row(rule: "RuleStatus") -> list[str]:
    notes, latest = [], rule.latest
    if rule.removed is not None:
        notes.append(f"removes {rule.removed:,.1f} candidates a slate")
    if rule.boosted is not None:
        notes.append(f"moves {rule.boosted:,.1f} items a slate")
    if latest and latest.kind == "campaign":
        notes.append(f"{latest.achieved:,.0f} delivered, {latest.target:,.0f} planned")
    elif latest and latest.kind == "floor":
        notes.append(f"{latest.achieved:,.0f} of {latest.target:,.0f} values on plan")
    elif latest and latest.kind == "traffic":
        notes.append(f"{latest.achieved:.1%} of slots against {latest.target:.1%}")
    if latest and latest.reason:
        notes.append(latest.reason)
    shares = ("-" if share is None else f"{share:.1%}" for share in (rule.met, rule.relevance_cost))
    surface = rule.surface if rule.arm is None else f"{rule.surface}/{rule.arm}"
    return [surface, rule.rule, rule.kind, f"{rule.slates:,}", *shares, "; ".join(notes)]


def _campaign_line(campaign: "CampaignDelivery") -> str:
    line = f"Campaign {campaign.name!r}: {campaign.delivered:,} of {campaign.asked:,} delivered"
    short = (
        f" It can reach only about {campaign.reachable:,.0f}." if campaign.can_be_delivered is False else ""
    )
    return f"{line}, against {campaign.planned:,.0f} planned by now.{short}"


def _floor_line(floor: "FloorStanding") -> str:
    line = (
        f"Floor {floor.name!r}: {len(floor.behind):,} of {floor.values:,} values of {floor.field} are behind."
    )
    if not (never := floor.never_candidates):
        return line
    more = f" and {len(never) - SHOWN_VALUES:,} more" if len(never) > SHOWN_VALUES else ""
    return f"{line} Never among the candidates: {', '.join(never[:SHOWN_VALUES])}{more}."


def register(app: typer.Typer) -> None:
    app.command()(status)
