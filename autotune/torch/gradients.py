"""An operator under autograd. A gradient that its kernels cannot give is an error, never a zero."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import torch

from autotune.ir.errors import UsageError
from autotune.kernels.kernel import Function
from autotune.targets.tensors import has_tangent
from autotune.torch.operators import Operator


def _is_differentiable(value: object) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _arguments(
    backward: Operator, given: Mapping[str, Any], incoming: Sequence[Any]
) -> dict[str, Any]:
    parameters = backward.signature.parameters
    free = [n for n, p in parameters.items() if n not in given and p.default is p.empty]
    if len(free) == len(incoming):
        known = {**given, **dict(zip(free, incoming, strict=True))}
        arguments = {n: known.get(n, p.default) for n, p in parameters.items()}
    else:
        arguments = backward.kernel.definition.by_name((*incoming, *given.values()), {})
    # Other parts of the backward pass may read the same tensors.
    written = backward.form(arguments).written
    return {n: x.clone() if n in written else x for n, x in arguments.items()}


def _gradients(backward: Operator, given: Mapping[str, Any], incoming: Sequence[Any]) -> list[Any]:
    """One for each argument of the forward kernel."""
    found = backward(_arguments(backward, given, incoming))
    listed = list(found) if isinstance(found, tuple | list) else [found]
    names = [name for name, value in given.items() if _is_differentiable(value)]
    if len(listed) not in (len(names), len(given)):
        raise UsageError(f"`{backward.name}` must return a gradient for each of {', '.join(names)}")
    by_name = dict(zip(names if len(listed) == len(names) else given, listed, strict=True))
    for name in names:
        if by_name[name] is None and given[name].requires_grad:
            raise UsageError(f"`{backward.name}` returns no gradient for `{name}`, which needs one")
    return [by_name[name] if name in names else None for name in given]


class _Differentiated(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, forward: Operator, backward: Operator, *values: Any) -> tuple[Any, ...]:
        given = dict(zip(forward.signature.parameters, values, strict=True))
        results = forward.new_results(forward.form(given), given)
        ctx.kernel, ctx.moving = backward, list(map(_is_differentiable, results))
        ctx.given = {n: ... if isinstance(x, torch.Tensor) else x for n, x in given.items()}
        ctx.save_for_backward(*(x for x in values if isinstance(x, torch.Tensor)))
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise UsageError(f"`{ctx.kernel.name}` has no derivative, which `create_graph` needs")
        saved = iter(ctx.saved_tensors)
        given = {name: next(saved) if value is ... else value for name, value in ctx.given.items()}
        incoming = [x for x, moves in zip(gradients, ctx.moving, strict=True) if moves]
        return None, None, *_gradients(ctx.kernel, given, incoming)


def op(kernel: Function, backward: Function | None = None) -> Callable[..., Any]:
    """A kernel as a PyTorch operator, which works under `torch.compile` and in CUDA graphs.

    `backward` is a kernel that returns the gradient of each floating-point tensor argument. Its
    parameters that are named like the kernel's get those arguments, and the others the results' gradients.
    """
    forward, reverse = Operator(kernel), backward and Operator(backward)

    @wraps(forward.kernel, updated=())
    def operator(*args: Any, **keywords: Any) -> Any:
        given = forward.kernel.definition.by_name(args, keywords)
        tensors = {name: x for name, x in given.items() if isinstance(x, torch.Tensor)}
        if torch._C._are_functorch_transforms_active() or any(map(has_tangent, tensors.values())):
            raise UsageError(
                f"the operator `{forward.name}` takes no part in `torch.func` or forward-mode gradients"
            )
        needy = [name for name, x in tensors.items() if x.requires_grad]
        if not needy or not torch.is_grad_enabled():
            return forward(given)
        problem = f"`{needy[0]}` requires a gradient, and the operator `{forward.name}`"
        if not reverse:
            raise UsageError(
                f"{problem} has no backward pass: give `backward=`, or pass its .detach()"
            )
        if (form := forward.form(given)).written:
            raise UsageError(
                f"{problem} changes `{min(form.written)}` in place: return a new array instead"
            )
        if form.repeats_arrays:
            raise UsageError(
                f"{problem} returns an argument, or one array twice: return a copy instead"
            )
        results = _Differentiated.apply(forward, reverse, *given.values())
        return forward.returned(form, given, results)

    return torch.compiler.allow_in_graph(operator)  # type: ignore[no-any-return]
