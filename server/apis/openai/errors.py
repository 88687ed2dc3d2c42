from server.http.errors import ApiError
from server.http.wire import Json


def error_body(error: ApiError) -> Json:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    kind = "rate_limit_error" if error.status == 429 else kind
    return {
        "error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}
    }
