"""Devices and threads."""

from sparring.fast.choose import choose_devices, usable_device
from sparring.fast.threads import modest_threads

__all__ = ["choose_devices", "modest_threads", "usable_device"]
