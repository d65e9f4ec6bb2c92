"""What a program holds: the `Reach`, its tasks, and the actions of an operator."""
