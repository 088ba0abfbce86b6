"""Checking and timing in a process that can be killed, hosted locally or by Ray."""
