"""Studying schedules: pins, ablation, replays, and studies for Optuna's own tools."""
