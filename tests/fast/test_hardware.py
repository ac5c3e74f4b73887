"""Choosing a device on machines whose GPU cannot be used."""

import logging
import shutil

import pytest
import torch
from torch.overrides import TorchFunctionMode

from sparring.config.network import NetworkSettings
from sparring.errors import ConfigError
from sparring.fast.hardware import choose_device, choose_devices, usable_device
from sparring.nets.policy import Policy
from tests.lives import EVERYTHING, HYBRID

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


class OldCard(TorchFunctionMode):
    """A GPU that holds tensors and hands them back, but for which PyTorch has no kernels."""

    def __init__(self):
        super().__init__()
        self.held = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if str(kwargs.get("device")).startswith("cuda"):
            self.held.append(function(*args, **kwargs | {"device": "cpu"}))
            return self.held[-1]
        if function is not torch.Tensor.cpu and any(each is own for each in args for own in self.held):
            raise RuntimeError(f"{NO_KERNEL}\nFor debugging, set CUDA_LAUNCH_BLOCKING=1")
        return function(*args, **kwargs)


@pytest.fixture
def old_card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with OldCard():
        yield


def test_a_gpu_that_runs_no_kernel_is_passed_over_and_the_log_says_why(old_card, caplog):
    assert choose_device(Policy(EVERYTHING, NetworkSettings()), None).type == "cpu"
    assert NO_KERNEL in caplog.text and "docs/install.md" in caplog.text


def test_several_learners_pass_it_over_too(old_card):
    assert choose_devices(2, None) == [torch.device("cpu")] * 2


def test_asking_for_it_is_an_error_with_the_cause_and_a_remedy(old_card):
    with pytest.raises(ConfigError, match=f"{NO_KERNEL}.*--torch-device cpu"):
        usable_device("cuda")


@pytest.mark.parametrize("spec", [HYBRID, EVERYTHING])
@pytest.mark.parametrize(
    ("has_driver", "requested", "told"), [(True, None, True), (False, None, False), (True, "cpu", False)]
)
def test_the_owner_of_an_nvidia_card_is_told_that_pytorch_was_built_without_cuda(
    spec, has_driver, requested, told, monkeypatch, caplog
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(shutil, "which", lambda name: name if has_driver and name == "nvidia-smi" else None)
    caplog.set_level(logging.INFO, "sparring")

    assert choose_device(Policy(spec, NetworkSettings()), requested).type == "cpu"
    assert ("without CUDA" in caplog.text and "docs/install.md" in caplog.text) == told
