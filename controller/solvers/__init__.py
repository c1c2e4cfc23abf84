"""Exact and simulated solvers for a finite MDP. Q goes in and comes out in the MDP's own terms, cost or reward."""
