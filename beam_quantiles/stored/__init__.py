"""The bytes of summaries and users' tables of them, in every version."""
