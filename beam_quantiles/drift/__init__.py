"""Two sides' summaries are paired, their distances measured, and alarms raised."""
