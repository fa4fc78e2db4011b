"""The default network for sequences."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from sktorch_tab.nn._bilstm import BiLSTM
from sktorch_tab.nn._blend import Blend
from sktorch_tab.nn._kernel_path import KernelPath
from sktorch_tab.nn._members import MemberModule


class SequenceMixture(Blend):
    """A `KernelPath` with the arguments `kernels`, and a `BiLSTM` if `learnt` has its arguments."""

    outputs_per_input = KernelPath.outputs_per_input

    def __init__(
        self,
        kernels: dict[str, Any],
        learnt: dict[str, Any] | None,
        output_bias: Sequence[float],
        seed: int,
    ) -> None:
        paths: list[MemberModule] = [KernelPath(**kernels, output_bias=output_bias, seed=seed)]
        if learnt:
            paths.append(BiLSTM(**learnt, output_bias=output_bias, seed=seed))
        super().__init__(paths)

    @classmethod
    def optimizer_groups(cls, arguments: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
        learnt = [(f"paths.1.{names}", {"rule": rule}) for names, rule in BiLSTM.rules]
        return [("paths.0.*.bias", {"rule": "level"}), ("paths.0.*", {"rule": "read-out"}), *learnt]

    def for_export(self) -> MemberModule:
        module: Any = super().for_export()
        module.paths = nn.ModuleList(path.for_export() for path in module.paths)
        return module
