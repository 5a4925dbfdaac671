"""Every error that Wakeful raises on purpose, with its place in the API's error envelope."""


class WakefulError(Exception):
    status = 500
    type = "api_error"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.fields: dict[str, object] = {}  # What its type has in the envelope besides the message.


class InvalidRequest(WakefulError):
    status = 400
    type = "invalid_request_error"


class AuthenticationFailed(WakefulError):
    status = 401
    type = "authentication_error"


class PermissionDenied(WakefulError):
    status = 403
    type = "permission_error"


class NotFound(WakefulError):
    status = 404
    type = "not_found_error"


class Conflict(WakefulError):
    status = 409
    type = "invalid_request_error"


class MemoryPathConflict(Conflict):
    type = "memory_path_conflict_error"

    def __init__(self, message: str, memory_id: str, path: str) -> None:
        super().__init__(message)
        self.fields = {"conflicting_memory_id": memory_id, "conflicting_path": path}


class MemoryPreconditionFailed(Conflict):
    type = "memory_precondition_failed_error"


class PreconditionFailed(WakefulError):
    status = 412
    type = "invalid_request_error"

    def __init__(self, message: str, code: str | None = None, **details: object) -> None:
        super().__init__(message)
        self.fields = {"details": {"error_code": code, **details}}


class TooLarge(WakefulError):
    status = 413
    type = "request_too_large"


class RateLimited(WakefulError):
    status = 429
    type = "rate_limit_error"

    def __init__(self, message: str, retry_after: int = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unavailable(WakefulError):
    """A service or the database did not answer. The call may or may not have happened."""

    status = 529
    type = "overloaded_error"


class ObjectMissing(WakefulError):
    """The object store answers, and lacks what was written to it."""


class LeaseLost(WakefulError):
    """The caller no longer owns the session, and must stop working on it."""


class Outdated(WakefulError):
    """A client changed the session since the harness last read it. Nothing was appended."""


class SetupError(WakefulError):
    """Wakeful cannot start. The message is one line that says what to do."""


def not_supported(feature: str) -> str:
    return f"Wakeful does not support {feature}"
