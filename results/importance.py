"""Which knobs matter."""

from __future__ import annotations

import numpy as np
import pandas as pd

# With fewer trials the knobs move together too often to be told apart.
FEWEST_TRIALS = 20


def knob_importance(trials: pd.DataFrame) -> dict[str, float]:
    """The share of the variance in log time that each knob predicts by itself.

    Each trial is predicted from the others with its value, so a lone outlier earns a knob nothing.
    """
    timed = trials[trials["seconds"] > 0]
    logs, knobs = np.log(timed["seconds"]), pd.DataFrame(list(timed["knobs"]), timed.index)
    if len(logs) < FEWEST_TRIALS or not logs.var() > 0:
        return {}
    errors, shares = (logs - logs.mean()).to_numpy(), {}
    for name in knobs:
        _, groups, counts = np.unique(
            list(map(str, knobs[name])), return_inverse=True, return_counts=True
        )
        # Dividing by one more than the others pulls a small group's mean towards that of all.
        predicted = (np.bincount(groups, errors)[groups] - errors) / counts[groups]
        if len(counts) > 1:
            shares[str(name)] = max(
                1 - float(((errors - predicted) ** 2).sum() / (errors**2).sum()), 0.0
            )
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))
