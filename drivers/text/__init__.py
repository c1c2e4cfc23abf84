"""Drivers for devices that take and print lines of text."""
