"""The runtime of host code: its threads, and stopping a call on Ctrl-C."""
