"""Every failure that a user can cause. Each carries its code on the wire."""


class EdgeDaemonError(Exception):
    """A failure with a message that is fit to show to an operator."""

    code = "internal"


class BadRequest(EdgeDaemonError):
    code = "bad_request"


class BadImage(EdgeDaemonError):
    code = "bad_image"


class TooLarge(EdgeDaemonError):
    code = "too_large"


class UnknownImage(EdgeDaemonError):
    code = "unknown_image"


class UnknownProfile(EdgeDaemonError):
    code = "unknown_profile"


class Forbidden(EdgeDaemonError):
    code = "forbidden"


class Busy(EdgeDaemonError):
    code = "busy"


class NotReady(EdgeDaemonError):
    code = "not_ready"


class ConfigError(BadRequest):
    """A setting is unknown or has a wrong value."""


class ModelError(NotReady):
    """A model file is missing or damaged."""


class StorageError(NotReady):
    """The state folder cannot be read or written."""


class StateLocked(StorageError):
    """Another process holds the state folder or a socket."""


class Unreachable(NotReady):
    """No daemon answered before the deadline. Raised by the client only."""


_BY_CODE = {kind.code: kind for kind in EdgeDaemonError.__subclasses__()}


def from_code(code: str, message: str) -> EdgeDaemonError:
    return _BY_CODE.get(code, EdgeDaemonError)(message)
