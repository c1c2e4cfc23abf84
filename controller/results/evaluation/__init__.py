"""Scoring a frozen policy beside baselines."""
