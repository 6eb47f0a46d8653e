"""The exceptions of the package."""


class Error(Exception):
    """What the program refused or failed to do, in its own words."""


class Stopped(Error):
    """A job saved a checkpoint and stopped before its end. The same call resumes it."""
