"""PID settings that hold on the plausible plants."""
