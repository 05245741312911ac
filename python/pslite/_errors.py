"""The package's exceptions."""


class Error(Exception):
    """The base of this package's exceptions. Its text names the cause."""

    __module__ = "pslite"


class UsageError(Error, ValueError):
    """A setting or an argument is wrong, or the call comes at the wrong time. Nothing was sent."""

    __module__ = "pslite"


class RejectedError(Error):
    """A server has refused one request, for the reason in the text. The job goes on."""

    __module__ = "pslite"


class JobFailedError(Error):
    """The job has failed, and the text names the first cause. Every later call fails too."""

    __module__ = "pslite"
