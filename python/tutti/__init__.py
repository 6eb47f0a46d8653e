"""Drives the tutti program from Python. docs/python.md is the manual."""

from tutti.errors import Error, Stopped
from tutti.export import export_torch
from tutti.run import Run
from tutti.training import train

__all__ = ["Error", "Run", "Stopped", "export_torch", "train"]
