"""What the tests of between share, with and without a pipeline."""

import numpy as np


def digits(x):
    return len(np.format_float_scientific(x).partition("e")[0].strip("-0.").replace(".", ""))
