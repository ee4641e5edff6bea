"""What the tests of scorecards share, with and without a pipeline."""

import numpy as np


def evidence(buckets, y):
    events, others = (np.bincount(buckets, each) for each in (y, 1 - y))
    events, others = np.maximum(events, 0.5) / y.sum(), np.maximum(others, 0.5) / (1 - y).sum()
    return np.log(others / events), (others - events) @ np.log(others / events)
