"""The kinds of rule, one in each file. To add one, write its file and its schema, and import it here."""

import slatepace.ranking.rules.boost
import slatepace.ranking.rules.campaign
import slatepace.ranking.rules.count
import slatepace.ranking.rules.exclusion
import slatepace.ranking.rules.floor
import slatepace.ranking.rules.frequency_cap
import slatepace.ranking.rules.per_value
import slatepace.ranking.rules.pin
import slatepace.ranking.rules.total
import slatepace.ranking.rules.traffic
from slatepace.ranking.rules.base import Rule, SlateRule
from slatepace.ranking.rules.paced import PacedRule

__all__ = ["PacedRule", "Rule", "SlateRule"]
