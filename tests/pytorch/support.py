import torch
from torch.utils._pytree import tree_map_only

from autotune.torch.profiles import steps_of


def compiled(function, dynamic=None, **options):
    """Wholly in our code, unless the options say otherwise."""
    options = {"fallback": False, **options}
    return torch.compile(function, backend="autotune", options=options, dynamic=dynamic)


def assert_close(found, expected):
    is_half = getattr(expected, "dtype", None) in (torch.float16, torch.bfloat16)
    tolerance = 3e-2 if is_half else 1e-4
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def assert_like_eager(function, *args, **options):
    """The results with their strides, and the arguments afterwards."""
    ours = tree_map_only(torch.Tensor, torch.clone, args)
    with torch.no_grad():
        found, expected = compiled(function, **options)(*ours), function(*args)
    assert_close(found, expected)
    assert_close(ours, args)
    if isinstance(expected, torch.Tensor):
        assert found.is_contiguous() == expected.is_contiguous()


def regions_of(model, *args):
    return [step for step in steps_of(model, args, training=False) if step.region]
