"""Users' values, types, rows and keys, converted once into columns."""
