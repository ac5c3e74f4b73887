"""GAIL (Ho and Ermon, 2016): reward for being taken for the expert. VAIL is from Peng et al., 2018."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.config.rewards import DemoSettings
from sparring.demos.load import configured_demonstrations
from sparring.nets.layers import he_linear, value_heads
from sparring.rewards.base import RewardNetwork, RewardNetworkSettings, Transitions
from sparring.spec import BehaviorSpec

_EPSILON = 1e-7
_OUTPUT_GAIN = 0.2
_GRADIENT_PENALTY_WEIGHT = 10.0
_LATENT_WIDTH, _LATENT_GAIN = 128, 0.1
_KL_TARGET, _BETA_STEP = 0.5, 0.0005


class GAILSettings(DemoSettings, RewardNetworkSettings):
    """Reward for resembling demonstrations."""

    use_actions: bool = False
    """Show the discriminator actions as well as observations."""
    use_vail: bool = False
    """Put a variational bottleneck in the discriminator."""


class Bottleneck(nn.Module):
    """VAIL's noisy latent. `beta` rises until it tells little, so that the discriminator cannot win outright."""

    beta: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.mean = he_linear(inputs, _LATENT_WIDTH, _LATENT_GAIN)
        self.sigma = nn.Parameter(torch.ones(_LATENT_WIDTH))
        self.register_buffer("beta", torch.zeros(()))

    def loss(self, policy: Tensor, expert: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The KL penalty of two [N, latent width] means. Also takes one step of dual ascent on `beta`."""
        variance = self.sigma.square()
        divergence = variance - (variance + _EPSILON).log() - 1 + 0.5 * (policy.square() + expert.square())
        kl = divergence.sum(dim=1).mean()
        excess, beta = kl - _KL_TARGET, self.beta.clone()
        self.beta.add_(_BETA_STEP * excess.detach()).clamp_(min=0)
        return beta * excess, {"Losses/GAIL KL Loss": kl, "Policy/GAIL Beta": beta}


class GAIL(RewardNetwork):
    """A discriminator D between the expert's transitions and the policy's, which pays `-log(1 - D)`.

    That is always positive, so it also pays for staying alive.
    """

    Settings = GAILSettings

    def __init__(self, spec: BehaviorSpec, settings: GAILSettings, rng: np.random.Generator) -> None:
        super().__init__(spec, settings, rng)
        self._expert = configured_demonstrations(settings, spec)
        self._expert_rows = self._expert.transitions()
        self.inputs.observe(self._expert.observations, self._expert_rows)
        self.body = self.build_body(spec.continuous + sum(spec.branches) + 1 if settings.use_actions else 0)
        self.bottleneck = Bottleneck(self.body.width) if settings.use_vail else None
        self.output = value_heads(_LATENT_WIDTH if settings.use_vail else self.body.width, streams=1)
        self.output.weight.data *= _OUTPUT_GAIN

    def observe(self, batch: Transitions) -> None:
        """Leave the normaliser as the demonstrations set it."""

    def reward(self, batch: Transitions) -> Tensor:
        estimate = self.output(self._latent(self._discriminator_inputs(batch)))[:, 0].sigmoid()
        return -(1 - estimate * (1 - _EPSILON)).log()

    def loss(self, batch: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        rows = self.rng.choice(self._expert_rows, len(batch))
        policy = self._discriminator_inputs(batch)
        expert = self._discriminator_inputs(Transitions(self._expert, rows, batch.device))
        latents = self._latent(policy), self._latent(expert)
        policy_logits, expert_logits = map(self._noisy_logits, latents)
        discriminator_loss = (F.softplus(policy_logits) + F.softplus(-expert_logits)).mean()
        gradient_penalty = _GRADIENT_PENALTY_WEIGHT * self._gradient_penalty(policy, expert)
        kl_penalty, metrics = (0.0, {}) if self.bottleneck is None else self.bottleneck.loss(*latents)
        return discriminator_loss + gradient_penalty + kl_penalty, metrics | {
            "Losses/GAIL Loss": discriminator_loss,
            "Policy/GAIL Policy Estimate": policy_logits.sigmoid().mean(),
            "Policy/GAIL Expert Estimate": expert_logits.sigmoid().mean(),
            "Policy/GAIL Grad Mag Loss": gradient_penalty,
        }

    def _discriminator_inputs(self, batch: Transitions) -> list[Tensor]:
        """As floats: each sensor, then the action and the ending if `use_actions` is set."""
        parts = [sensor / 255 if sensor.dtype == torch.uint8 else sensor for sensor in batch.observations]
        if self.settings.use_actions:
            parts.append(torch.cat([self.action_vector(batch), batch.terminated[:, None]], dim=1))
        return parts

    def _latent(self, parts: list[Tensor]) -> Tensor:
        """[N, width] what the output layer reads, before any noise."""
        sensors = len(self.spec.sensors)
        encoding, goal = self.body.encoder(self.inputs(parts[:sensors]))
        features = self.body.digest(torch.cat([encoding, *parts[sensors:]], dim=1), goal)
        return features if self.bottleneck is None else self.bottleneck.mean(features)

    def _noisy_logits(self, latent: Tensor) -> Tensor:
        """[N] as in training, with the bottleneck's noise."""
        noise = 0 if self.bottleneck is None else self.bottleneck.sigma * torch.randn_like(latent)
        return self.output(latent + noise)[:, 0]

    def _gradient_penalty(self, policy: list[Tensor], expert: list[Tensor]) -> Tensor:
        """How far the norm of D's gradient, over every input, exceeds 1 between the two (Gulrajani et al., 2017).

        A norm under 1 is free. Were it punished too, a discriminator with nothing to tell apart would lean on
        some action at random, and the policy would run off that way.
        """
        pairs = zip(policy, expert, strict=True)
        mixed = [one.lerp(other, torch.rand_like(one)).requires_grad_() for one, other in pairs]
        estimate = self._noisy_logits(self._latent(mixed)).sigmoid()
        gradients = torch.autograd.grad(estimate.sum(), mixed, create_graph=True, materialize_grads=True)
        squared = torch.cat([each.flatten(1) for each in gradients], dim=1).square().sum(dim=1)
        return ((squared + _EPSILON).sqrt() - 1).relu().square().mean()
