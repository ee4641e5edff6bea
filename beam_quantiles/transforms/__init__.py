"""The transforms and CombineFns that users apply."""
