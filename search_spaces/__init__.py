"""Which schedules are worth trying. A space is a function of a chooser."""
