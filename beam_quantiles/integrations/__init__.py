"""Where the package meets other software: Beam YAML, and the Python of remote workers."""
