"""Advice in each kind of game's own terms. A message says what is wrong, and takes what to do from here."""

from dataclasses import dataclass, replace

from sparring.config.starcraft import is_starcraft


@dataclass(frozen=True)
class Engine:
    """The defaults are true of any game, so an engine names only what it can say better.

    The first three are parts of a sentence. The others are whole sentences.
    """

    reward_code: str = "the game's reward code"
    observation_code: str = "the game's observation code"
    action_code: str = "the game's action code"

    end_episodes: str = "Give the game a time limit, and end an episode when the agent succeeds or fails."
    restart_episodes: str = "Check that a new episode undoes what ended the last, and that it has time."
    pay_in_time: str = "If it is meant for the episode before, give it before that one ends."
    decide_less_often: str = "Or hold each action for several steps."
    not_finite: str = "Look for a division by zero where the game works out observations and rewards."
    read_afresh: str = "Read the observations from the game at every decision, not once at the start."
    unused_inputs: str = "Otherwise check that the game fills them."
    blank_camera: str = "Check that the game renders, and that the camera faces what matters."
    masks: str = "Check that the mask is not the wrong way round, and leave some actions allowed."
    apply_actions: str = "Check that the game applies each action, and strongly enough to show."
    teams: str = "Put the sides on different teams."
    groups: str = "Put the agents that play together in a group."
    speed_up: str = "Or play more copies with --num-envs."
    watch: str = "To see this game, run `sparring eval MODEL` and look at its own window."


UNITY = Engine(
    reward_code="the calls to AddReward",
    observation_code="CollectObservations",
    action_code="OnActionReceived",
    end_episodes="Set Max Step on the Agent, and call EndEpisode when it succeeds or fails.",
    restart_episodes="Check that OnEpisodeBegin undoes whatever calls EndEpisode, and that Max Step is many "
    "Decision Periods.",
    pay_in_time="If it is meant for the episode before, call AddReward before EndEpisode, not after.",
    decide_less_often="Or raise Decision Period in the Decision Requester.",
    not_finite="Look in CollectObservations and AddReward for a division by zero, or a destroyed object.",
    read_afresh="Call AddObservation in CollectObservations with values read there and then, not cached at "
    "the start.",
    unused_inputs="Otherwise check Space Size in Behavior Parameters, and a ray sensor's Detectable Tags.",
    blank_camera="Leave out --no-graphics and do not use a Server Build; on a machine with no screen, use "
    "xvfb-run. Then check the Camera Sensor's Camera and its Culling Mask.",
    masks="In WriteDiscreteActionMask, SetActionEnabled(branch, action, false) forbids an action. Leave some on.",
    apply_actions="Check that OnActionReceived reads the right one of ContinuousActions and DiscreteActions and "
    "applies it, that the force is not tiny, and that the Rigidbody is not kinematic.",
    teams="Give the sides different Team Ids in Behavior Parameters.",
    groups="Register the agents with a SimpleMultiAgentGroup.",
    speed_up="Or speed the game up with --time-scale, --num-envs or more training areas.",
    watch="To see a Unity game, run `sparring eval MODEL --time-scale 1 --capture-frame-rate 0` and press Play.",
)

# A game that comes from a factory is named gym: whichever it is, so these words hold for PettingZoo too.
GYMNASIUM = Engine(
    reward_code="the reward code in step()",
    observation_code="the observations of reset() and step()",
    action_code="step()",
    end_episodes="In step(), set terminated when the agent succeeds or fails, and truncated at a time limit.",
    restart_episodes="Check that reset() undoes whatever makes step() set terminated or truncated.",
    pay_in_time="If it matters, give it in a step() after that agent's first action.",
    decide_less_often="Or repeat each action several times within step().",
    not_finite="Look in reset() and step() for a division by zero, or the root or logarithm of a negative.",
    read_afresh="Build the observation anew in every step(), from the game's present state.",
    unused_inputs="Otherwise check that step() fills all of observation_space.",
    blank_camera="Check that step() draws the picture, as uint8 from 0 to 255 or as floats from 0 to 1.",
    masks="In action_mask, 1 allows an action and 0 forbids it. Leave some at 1.",
    apply_actions="Check that step() uses its action, and that the observation or the reward shows the effect.",
    teams="That takes a game of several agents, with a team for each side in env_settings.agents.",
    groups="A group takes several agents of one behavior and team, which act at the same time.",
    speed_up="Or play on several cores, with --num-envs and subprocesses: true in env_settings.",
)

PETTINGZOO = replace(
    GYMNASIUM,
    end_episodes="In step(), set an agent's termination when it succeeds or fails, and its truncation at a "
    "time limit.",
    restart_episodes="Check that reset() clears the terminations and truncations, and undoes what set them.",
    teams="Give each side its own team in env_settings.agents.",
    groups="In a ParallelEnv, agents are a group if env_settings.agents gives them one behavior and team.",
)

STARCRAFT = Engine(
    reward_code="the map's score",
    observation_code="env_settings.starcraft.layers",
    end_episodes="Use a map whose triggers end the game, as the mini-games' do.",
    restart_episodes="Check the map's triggers, and lower env_settings.starcraft.step_mul.",
    decide_less_often="Or raise env_settings.starcraft.step_mul.",
    read_afresh="Add a layer that shows the units, such as player_relative, to env_settings.starcraft.layers.",
    unused_inputs="Otherwise take the layers that this map does not use out of env_settings.starcraft.layers.",
    teams="A mini-game has one side only.",
    groups="A mini-game has no groups.",
    watch="The simulated mini-games have the real ones' names: write builtin: in place of sc2:.",
)

BUILT_IN = Engine(
    end_episodes="Check the scene's environment_parameters.",
    restart_episodes="Check the scene's environment_parameters.",
    decide_less_often="A built-in scene's pace is fixed.",
    not_finite="Check the scene's environment_parameters for a zero or an extreme value.",
    unused_inputs="A built-in scene's inputs are fixed.",
    teams="Of the built-in scenes, Sumo has two sides.",
    groups="Of the built-in scenes, Drawbridge has groups.",
)

_BY_PREFIX = {"gym": GYMNASIUM, "pettingzoo": PETTINGZOO, "builtin": BUILT_IN}


def engine_of(env_path: str | None) -> Engine:
    """For a value of `--env`. What has no known prefix is a Unity player, and None the Editor."""
    if is_starcraft(env_path):
        return STARCRAFT
    prefix, colon, _ = (env_path or "").partition(":")
    return _BY_PREFIX.get(prefix, UNITY) if colon else UNITY
