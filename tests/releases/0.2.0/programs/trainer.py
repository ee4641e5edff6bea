"""The trainer with every flag of its page, and its model in XGBoost."""

import contextlib
import io
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import xgboost

FLAGS = """
--input train.csv --validation test.csv --patience 5 --target y --weight w --columns x,z --categorical c --loss logistic
--trees 2 --trees-per-job 1 --depth 2 --learning-rate 0.5 --num-buckets 16 --l1 0.1 --l2 0.5 --tree-complexity 0.01
--min-child-weight 2 --output model.json --runner FnApiRunner
"""

lines = [f"{i % 37},{i % 11},{'abc'[i % 3]},{1 + i % 2},{int(i % 37 + 9 * (i % 3) + i % 5 > 30)}\n" for i in range(300)]
Path("train.csv").write_text("".join(["x,z,c,w,y\n", *lines[:200]]))
Path("test.csv").write_text("".join(["x,z,c,w,y\n", *lines[200:]]))
program = Path(sys.argv[1]).parent.parent / "pipelines" / "boosted_trees.py"
sys.argv = [str(program), *FLAGS.split()]
with contextlib.redirect_stdout(io.StringIO()):
    runpy.run_path(str(program))["main"]()

booster = xgboost.Booster(model_file="model.json")
listed = json.loads(booster.attr("categories"))["c"]
values = np.array([[x, 1, code] for x in (3, 20, 35) for code in range(len(listed))], float)
data = xgboost.DMatrix(values, feature_names=booster.feature_names, feature_types=booster.feature_types)
print(listed, [f"{p:.4f}" for p in booster.predict(data)])
