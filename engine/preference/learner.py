"""Thompson sampling over a user's own preference and a lean toward each objective."""

import numpy as np

from slatepace.engine.arrays import Floats, Ints
from slatepace.engine.preference.decay import fade
from slatepace.schemas.fields import DAY

STAY = -1
LEAN = 0.5
MEMORY = 30 * DAY
# The learned preference is the better bet until outcomes say otherwise.
PRIOR_SLATES, PRIOR_HANDICAP = 10.0, 0.95


def draw_lean(choices: Ints, ages: Floats, leans: Ints, rewards: Floats, rng: np.random.Generator) -> int:
    """Picks STAY or one of `choices`, from a Gamma posterior on each one's positive events per slate."""
    options = np.append(STAY, choices)
    worth = fade(np.maximum(ages, 0), MEMORY)
    trials = (leans == options[:, None]) * worth
    usual = (rewards @ worth + 1) / (worth.sum() + 1) * np.where(options == STAY, 1, PRIOR_HANDICAP)
    rates = rng.gamma(trials @ rewards + PRIOR_SLATES * usual) / (trials.sum(axis=1) + PRIOR_SLATES)
    return int(options[rates.argmax()])
