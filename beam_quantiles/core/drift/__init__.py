"""How far two distributions are apart, with bounds that hold whatever their summaries have dropped."""
