import pytest

from slatepace.backtest.audience import START, Audience
from slatepace.backtest.study import Study, run_backtest
from slatepace.backtest.training import train_model
from slatepace.engine.models.settings import TrainSettings
from slatepace.files.log import Log
from slatepace.schemas.fields import DAY
from support.serving import policy_of

HOSTILE = '<script>document.title = "run"</script><img src=x>'


class Simulated:
    """Two weeks of a small audience, of which the last five days are the test period."""

    split, hostile = START + 9 * DAY, HOSTILE
    policy = policy_of(f"[[quota]]\nname = '{HOSTILE} $x^$'\nmatch = {{ tags = 'indie' }}\nmin_share = 0.3")

    def __init__(self):
        audience = Audience(users=120, items=150)
        self.messages = list(audience.visits(900))
        self.items = [item.model_copy(update={"title": f"{HOSTILE} {item.title}"}) for item in audience.items]

    def backtest(self, messages=None, items=None, policy=None, other=None, **settings):
        log, small = (
            Log.of(messages or self.messages, items or self.items),
            TrainSettings(width=16, blocks=1, epochs=4),
        )
        study = Study(**{"split": self.split} | settings)
        return run_backtest(
            log, policy or self.policy, study, None, lambda until: train_model(log, small, None, until), other
        )


@pytest.fixture(scope="session")
def simulated():
    return Simulated()


@pytest.fixture(scope="session")
def findings(simulated):
    return simulated.backtest(every_method=True)
