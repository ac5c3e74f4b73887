import re

import pytest

from sparring.steps import Stat
from tests.lives import HYBRID
from tests.shaped_game import ShapedGame, Side
from tests.training.test_curriculum import curriculum

ALONE, GROUP = Side("A", HYBRID), Side("A", HYBRID, grouped=True, last_reward=1)
RIVAL = Side("A", HYBRID, team=1)


@pytest.mark.parametrize(
    ("sides", "settings", "warning"),
    [
        ([ALONE], {}, None),
        ([GROUP], {"trainer_type": "poca"}, None),
        ([ALONE, RIVAL], {"self_play": {}}, None),
        ([GROUP], {}, "A earns group rewards, but ppo .* Set trainer_type: poca"),
        ([ALONE], {"trainer_type": "poca"}, "No agent of A is in a group"),
        ([ALONE, RIVAL], {}, "A plays on several teams.* add a self_play section"),
        ([ALONE], {"self_play": {}}, "all on one team"),
        ([ALONE], {"top": curriculum({"behavior": "a"})}, "the behavior 'a'.* it has sent: A"),
        (
            [ALONE],
            {"top": curriculum({"measure": "statistic", "statistic": "Goal"})},
            "the statistic 'Goal'.* Did you mean 'Goals'",
        ),
    ],
)
def test_groups_teams_and_lessons_that_cannot_work_get_one_warning(play, caplog, sides, settings, warning):
    play(ShapedGame(*sides, stats=[Stat("Goals", 1)]), **settings)

    # An untrained player mixes its actions, which the export says.
    messages = [message for message in caplog.messages if "mixes its actions" not in message]
    assert [bool(re.search(warning, message)) for message in messages] == [True] * bool(warning)
