"""Random network distillation (Burda et al., 2018): reward for observations that have seldom been seen."""

from torch import Tensor

from sparring.config.behavior import RNDSettings
from sparring.rewards.model import RewardModel, memoryless_body
from sparring.rewards.transitions import Transitions
from sparring.spec import BehaviorSpec


class RND(RewardModel):
    """A predictor learns to copy a frozen random network, and errs where it has had little practice."""

    def __init__(self, spec: BehaviorSpec, settings: RNDSettings) -> None:
        super().__init__(spec.sensors, settings.network_settings)
        self.predictor = memoryless_body(spec.sensors, settings.network_settings)
        self.target = memoryless_body(spec.sensors, settings.network_settings).requires_grad_(False)

    def reward(self, batch: Transitions) -> Tensor:
        inputs = self.inputs(batch.observations)
        return (self.predictor.perceive(inputs) - self.target.perceive(inputs)).square().sum(dim=1)

    def loss(self, batch: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        error = self.reward(batch).mean()
        return error, {"Losses/RND Loss": error}
