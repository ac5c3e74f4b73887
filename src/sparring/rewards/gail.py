"""GAIL (Ho and Ermon, 2016): reward for being taken for the demonstrator. VAIL is from Peng et al., 2018."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.config.behavior import GAILSettings
from sparring.experience.table import Experience
from sparring.nets.heads import value_heads
from sparring.nets.layers import he_linear
from sparring.rewards.model import RewardModel, memoryless_body
from sparring.rewards.transitions import Transitions
from sparring.spec import BehaviorSpec
from sparring.steps import Array

_TINY = 1e-7
_OUTPUT_GAIN = 0.2
_PENALTY_WEIGHT = 10.0
_CODE_WIDTH, _CODE_GAIN = 128, 0.1
_INFORMATION_LIMIT, _BETA_STEP = 0.5, 0.0005


class Bottleneck(nn.Module):
    """VAIL's noisy code. `beta` rises until the code tells little, so the discriminator cannot win outright."""

    beta: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.mean = he_linear(inputs, _CODE_WIDTH, _CODE_GAIN)
        self.sigma = nn.Parameter(torch.ones(_CODE_WIDTH))
        self.register_buffer("beta", torch.zeros(()))

    def loss(self, played: Tensor, shown: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The price of what two [N, code width] means tell. Also moves `beta`."""
        variance = self.sigma.square()
        divergence = variance - (variance + _TINY).log() - 1 + 0.5 * (played.square() + shown.square())
        information = divergence.sum(dim=1).mean()
        excess, beta = information - _INFORMATION_LIMIT, self.beta.clone()
        self.beta.add_(_BETA_STEP * excess.detach()).clamp_(min=0)
        return beta * excess, {"Losses/GAIL KL Loss": information, "Policy/GAIL Beta": beta}


class GAIL(RewardModel):
    """A discriminator between played and demonstrated transitions.

    Its reward is always positive, so it also pays for staying alive.
    """

    episodic = True

    def __init__(
        self, spec: BehaviorSpec, settings: GAILSettings, demonstrations: Experience, rng: np.random.Generator
    ) -> None:
        super().__init__(spec.sensors, settings.network_settings)
        self._demonstrations, self._demonstrated, self._rng = (
            demonstrations,
            demonstrations.transitions(),
            rng,
        )
        self._branches, self._use_actions = spec.branches, settings.use_actions
        self.inputs.observe(demonstrations.observations, self._demonstrated)
        action_inputs = spec.continuous + sum(spec.branches) + 1 if settings.use_actions else 0
        self.body = memoryless_body(spec.sensors, settings.network_settings, action_inputs)
        self.bottleneck = Bottleneck(self.body.width) if settings.use_vail else None
        self.output = value_heads(_CODE_WIDTH if settings.use_vail else self.body.width, streams=1)
        self.output.weight.data *= _OUTPUT_GAIN

    def observe(self, observations: Sequence[Array], rows: Array) -> None:
        """The demonstrations alone set the scale."""

    def reward(self, batch: Transitions) -> Tensor:
        belief = self.output(self._code(self._evidence(batch)))[:, 0].sigmoid()
        return -(1 - belief * (1 - _TINY)).log()

    def loss(self, batch: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        rows = self._rng.choice(self._demonstrated, len(batch.masks))
        played = self._evidence(batch)
        shown = self._evidence(Transitions.at(self._demonstrations, rows, batch.masks.device))
        codes = self._code(played), self._code(shown)
        on_played, on_shown = map(self._training_logits, codes)
        confusion = (F.softplus(on_played) + F.softplus(-on_shown)).mean()
        penalty = _PENALTY_WEIGHT * self._slope_error(played, shown)
        price, figures = (0.0, {}) if self.bottleneck is None else self.bottleneck.loss(*codes)
        return confusion + penalty + price, figures | {
            "Losses/GAIL Loss": confusion,
            "Policy/GAIL Policy Estimate": on_played.sigmoid().mean(),
            "Policy/GAIL Expert Estimate": on_shown.sigmoid().mean(),
            "Policy/GAIL Grad Mag Loss": penalty,
        }

    def _evidence(self, batch: Transitions) -> list[Tensor]:
        """All that the discriminator sees, as floats: each sensor, then the action and ending if it uses them."""
        parts = [sensor / 255 if sensor.dtype == torch.uint8 else sensor for sensor in batch.observations]
        if self._use_actions:
            parts.append(torch.cat([batch.action_vector(self._branches), batch.terminated[:, None]], dim=1))
        return parts

    def _code(self, evidence: list[Tensor]) -> Tensor:
        """[N, width] what the output layer reads, before any noise."""
        sensors = len(self.inputs.scalers)
        encoding, goal = self.body.encoder(self.inputs(evidence[:sensors]))
        features = self.body.digest(torch.cat([encoding, *evidence[sensors:]], dim=1), goal)
        return features if self.bottleneck is None else self.bottleneck.mean(features)

    def _training_logits(self, code: Tensor) -> Tensor:
        """[N]."""
        noise = 0 if self.bottleneck is None else self.bottleneck.sigma * torch.randn_like(code)
        return self.output(code + noise)[:, 0]

    def _slope_error(self, played: list[Tensor], shown: list[Tensor]) -> Tensor:
        """How far the belief's slope, over every input, exceeds 1 between the two (Gulrajani et al., 2017).

        A slope under 1 is free. Were it punished too, a discriminator with nothing to tell apart would lean on
        some action at random, and the policy would run off that way.
        """
        pairs = zip(played, shown, strict=True)
        mixed = [one.lerp(other, torch.rand_like(one)).requires_grad_() for one, other in pairs]
        belief = self._training_logits(self._code(mixed)).sigmoid()
        slopes = torch.autograd.grad(belief.sum(), mixed, create_graph=True, materialize_grads=True)
        squared = torch.cat([slope.flatten(1) for slope in slopes], dim=1).square().sum(dim=1)
        return ((squared + _TINY).sqrt() - 1).relu().square().mean()
