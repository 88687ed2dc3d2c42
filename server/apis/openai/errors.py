from engines.errors import RequestError
from server.http.errors import status_of
from server.http.wire import Json


def error_body(error: RequestError) -> Json:
    kind = "invalid_request_error" if status_of(error) < 500 else "server_error"
    kind = "rate_limit_error" if status_of(error) == 429 else kind
    return {
        "error": {"message": str(error), "type": kind, "param": error.field, "code": error.code}
    }
