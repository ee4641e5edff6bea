"""The parts of `test_matrix.py`: rows and their oracle, their forms, and the paths they take."""
