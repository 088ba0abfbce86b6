"""The space of one program on one kind of processor."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from autotune.ir.dtypes import HALVES
from autotune.ir.half_precision import coarsest_rounding
from autotune.ir.kernel_verifier import TRITON_ADVICE
from autotune.ir.limits import CpuLimits, GpuLimits
from autotune.ir.nodes import Program
from autotune.search_spaces.choosers import Chooser, FixedChooser, RandomChooser
from autotune.search_spaces.cpu.nests import cpu_program
from autotune.search_spaces.cpu.options import host_options
from autotune.search_spaces.draft import Draft, Restrictions
from autotune.search_spaces.gpu.host_side import host_side
from autotune.search_spaces.gpu.nests import GpuRules
from autotune.search_spaces.roles import Roles
from autotune.search_spaces.templates import template_knobs
from autotune.transformations import Normalization, Schedule


@dataclass(frozen=True)
class Space:
    """With `blas`, a matmul may also go to the GPU vendor's library. A user's `rules` go first."""

    program: Program
    cpu: CpuLimits
    gpu: GpuLimits | None = None
    blas: bool = False
    only: Restrictions = ()
    rules: tuple[Callable[[Draft], object], ...] = ()

    def draw(self, chooser: Chooser, explores: bool = True) -> Draft:
        """Every step has been proven, but the verifier has yet to see the whole."""
        draft = Draft(self.program, chooser, self.only, explores)
        if self.program.template:
            template_knobs(draft, self.program.template)
            return draft
        draft.add(Normalization())
        # Roles describe the normal form, which is the same however the loops were written.
        draft.roles = Roles(draft.program)
        for rule in self.rules:
            draft.attempt_rule(rule)
        if self.gpu:
            GpuRules(self.gpu, self.cpu, self.blas).body(draft, draft.program.body)
            host_side(draft)
        else:
            cpu_program(draft, self.cpu)
            host_options(draft, self.cpu)
        return draft

    @property
    def misses_tensor_cores(self) -> bool:
        """Whether Triton, which is not installed, would put a product of halves or TF32 on them."""
        program, gpu = self.program, self.gpu
        if (
            not gpu
            or gpu.has_triton
            or not (coarsest_rounding(program) or any(c.dtype in HALVES for c in program.arguments))
        ):
            return False
        return TRITON_ADVICE in self.draw(FixedChooser()).refusals.values()

    def default(self) -> Schedule:
        # A restriction may rule out a default.
        return self.draw(FixedChooser(), explores=bool(self.only)).schedule

    def random(self, seed: int | None) -> Iterator[Schedule]:
        chooser = RandomChooser(seed)
        while True:
            yield self.draw(chooser).schedule
