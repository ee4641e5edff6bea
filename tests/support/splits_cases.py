"""What the tests of splits share, with and without a pipeline."""

KINDS = [(1, "diagonal"), (3, "diagonal"), (2, "full")]


def problem(rng, logits, hessian, rows=60, features=5, buckets=6, nodes=3):
    x = rng.integers(rng.integers(0, 2, features), buckets, (rows, features))
    x[rng.random(x.shape) < rng.choice([0, 0.2, 0.9], features)] = -1
    g, h = rng.normal(size=(rows, logits)), rng.random((rows, logits)) + 0.1
    if hessian == "full":
        roots = rng.normal(size=(rows, logits, logits))
        h = roots @ roots.transpose(0, 2, 1)
    return x, g, h, rng.integers(0, nodes, rows)


def rules(rng, hessian):
    choices = {"l1": [0, 0.5 * (hessian != "full")], "l2": [0.1, 2], "tree_complexity": [0, 0.5]}
    choices |= {"min_child_weight": [0, 2], "min_child_count": [1, 4]}
    return {name: rng.choice(options).item() for name, options in choices.items()}
