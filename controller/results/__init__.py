"""Evaluation, charts, reports and sweeps."""
