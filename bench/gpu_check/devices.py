"""Finds the device of each backend, and tells a missing one from a broken one."""

import re
from typing import Any

from machine import Machine
from steps import Failed, Outcome, Skipped

BACKENDS = ("cuda", "vulkan")
# The reasons that mean that the machine has no device for the backend. Any other is a fault.
ABSENT = re.compile(
    "no NVIDIA driver|no CUDA-capable device|no device has compute|no Vulkan (driver|device)|software"
)


class Devices:
    def __init__(self, machine: Machine) -> None:
        # Lavapipe uses its matrices only on request.
        variables = {"APRHOST_VULKAN_MATRICES": "1"} if machine.rehearsal else {}
        listing = machine.aprhost("plugins", "--json", variables=variables).json()
        self.found: dict[str, dict[str, Any]] = {}
        self.reasons = dict.fromkeys(BACKENDS, "the check was built without this backend")
        for plugin in listing["plugins"]:
            if plugin["id"] in BACKENDS:
                self.reasons[plugin["id"]] = (
                    "it has only a software device" if plugin["usable"] else plugin["reason"]
                )
        for device in listing["devices"]:
            backend = device["name"].partition(":")[0]
            if backend in BACKENDS and (machine.rehearsal or device["kind"] != "software"):
                self.found.setdefault(backend, device)
        self.has_nvidia_card = "cuda" in self.found and not machine.rehearsal

    def smallest_bytes(self) -> int:
        return int(min((device["memory_bytes"] for device in self.found.values()), default=0))

    def has_matrices(self) -> bool:
        return "cooperative matrices" in self.found.get("vulkan", {}).get("description", "")

    def describe(self, backend: str, _: Outcome) -> str:
        if device := self.found.get(backend):
            return f"{device['description']}, {device['memory_bytes'] / 1e9:.0f} GB"
        if self.has_nvidia_card:
            raise Failed(
                f"cuda has a card, but {self.reasons[backend]}; VK_DRIVER_FILES may have to name its driver"
            )
        raise (Skipped if ABSENT.search(self.reasons[backend]) else Failed)(self.reasons[backend])
