"""A policy with a state-value critic."""

from collections.abc import Sequence

from torch import Tensor, nn

from sparring.config.network import NetworkSettings
from sparring.nets.body import Body
from sparring.nets.heads import value_heads
from sparring.nets.policy import Policy
from sparring.ops.distributions import ActionDistribution
from sparring.spec import BehaviorSpec


class Critic(nn.Module):
    """One value a reward stream. Without a body of its own, its heads sit on the policy's."""

    def __init__(self, body: Body | None, width: int, streams: int) -> None:
        super().__init__()
        self.body = body
        self.heads = value_heads(width, streams)


class ActorCritic(nn.Module):
    """Everything that one optimiser trains."""

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, streams: int, shared: bool) -> None:
        super().__init__()
        self.policy = Policy(spec, settings)
        self.critic = Critic(
            None if shared else Body(spec.sensors, settings), self.policy.body.width, streams
        )

    @property
    def critic_body(self) -> Body:
        return self.policy.body if self.critic.body is None else self.critic.body

    def forward(
        self,
        observations: Sequence[Tensor],
        masks: Tensor,
        memory: Tensor,
        critic_memory: Tensor,
        filled: Tensor,
    ) -> tuple[ActionDistribution, Tensor]:
        """The distributions and [N, S] values at the N steps of W windows.

        Args:
            observations: one [N, *shape] tensor a sensor, window after window.
            masks: [N, sum of branches].
            memory: [W, M] the policy's, before each window.
            critic_memory: [W, M] the critic's; a shared critic does not read it.
            filled: [W, L] true at the real steps.
        """
        inputs = self.policy.inputs(observations)
        planes = self.policy.body.encoder.planes(inputs)
        features = self.policy.body.over_windows(inputs, memory, filled, planes)
        distribution = self.policy.heads(features, masks, planes)
        if self.critic.body is not None:
            features = self.critic.body.over_windows(inputs, critic_memory, filled)
        return distribution, self.critic.heads(features)
