"""The board's end of qloop's wire protocol, for MicroPython. Copy this folder to the board.

The host and the virtual board import the same files, so they keep to what both Pythons have.
"""
