"""Moved."""

from sparring.algorithms.a3c import A3CHyperparameters  # noqa  # MOVED
from sparring.algorithms.poca import POCAHyperparameters  # noqa  # MOVED
from sparring.algorithms.ppo import ClippedHyperparameters as OnPolicyHyperparameters, PPOHyperparameters  # noqa  # MOVED
from sparring.algorithms.sac import SACHyperparameters  # noqa  # MOVED
from sparring.config.fields import Section as Hyperparameters  # noqa  # MOVED
