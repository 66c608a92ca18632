"""Puts the program that SKEG_BINARY names into the wheel, which is then for one platform only."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BinaryHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["tag"] = f"py3-none-{os.environ['SKEG_WHEEL_PLATFORM']}"
        build_data["pure_python"] = False
        build_data["shared_scripts"] = {os.environ["SKEG_BINARY"]: "skeg"}
