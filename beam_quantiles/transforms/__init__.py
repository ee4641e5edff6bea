"""CombineFns, DoFns and PTransforms: thin wrappers over `core`."""
