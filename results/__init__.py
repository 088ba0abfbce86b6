"""The database of trials and best schedules."""
