"""What the package offers to other tools. Each is exported by a module of the same name at the top."""
