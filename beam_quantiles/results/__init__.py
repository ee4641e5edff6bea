"""Results for many keys and features, and their forms as JSON and as Arrow tables."""
