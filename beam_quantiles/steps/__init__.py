"""The machinery that the transforms share. Users apply none of it."""
