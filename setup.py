"""The distribution. It is described here because Dataflow stages `setup.py`."""

import itertools
import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
# On Linux the plain package would bring 300 MB of GPU libraries.
XGBOOST = ["xgboost-cpu>=3; sys_platform == 'linux'", "xgboost>=3; sys_platform != 'linux'"]
EXTRAS = {
    "fast": ["numba>=0.61"],
    "sql": ["sqlglot>=30.35"],
    "sklearn": ["scikit-learn>=1.6"],
    "ml": ["jsonpickle>=3"],
}
PEERS = [*XGBOOST, "duckdb>=1.4", "pandas>=2.2.3", "polars>=1.35", "scipy>=1.14"]

setup(
    name="beam-quantiles",
    version=re.findall(
        r'__version__ = "(.*)"', (HERE / "beam_quantiles" / "__init__.py").read_text()
    )[0],
    description="Weighted quantiles, bucket boundaries and split statistics for Apache Beam",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=find_packages(include=["beam_quantiles", "beam_quantiles.*"]),
    package_data={"beam_quantiles": ["py.typed", "*.pyi", "providers.yaml", "report/report.*"]},
    install_requires=[
        "apache-beam>=2.75",
        "google-crc32c>=1.5",
        "numpy>=2.0",
        "pyarrow>=23.0.1",  # that of the stock image of the oldest Beam
        "tabulate>=0.9",
        "tqdm>=4.60",
    ],
    extras_require=EXTRAS
    | {"test": [*itertools.chain(*EXTRAS.values()), "pytest>=8", "pytest-xdist>=3", *PEERS]},
    entry_points={"console_scripts": ["beam-quantiles = beam_quantiles.cli.main:main"]},
)
