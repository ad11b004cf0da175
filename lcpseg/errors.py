"""The exceptions that lcpseg raises. Each message is one line: file, cause, remedy."""


class LcpsegError(Exception):
    """Base class of the errors that the user can correct."""


class ScanError(LcpsegError):
    """A scan cannot be read."""


class OutputError(LcpsegError):
    """A result cannot be written."""


class ModelError(LcpsegError):
    """A model file or checkpoint cannot be used."""


class SettingsError(LcpsegError):
    """An option or a recipe is invalid."""


class TrainingError(LcpsegError):
    """A model cannot be trained on the labelled data."""
