import signal

import httpx
import openai
import pytest

from tests.live import running_server, wait_until
from tests.server.test_limits import connection
from tests.server.test_serve import ENDLESS

pytestmark = pytest.mark.slow  # Each test starts processes.


@pytest.fixture
def serve(tiny_folder, cache_dir):
    return lambda config=None: running_server(tiny_folder, cache_dir=cache_dir, config=config)


def refuses_work(server):
    try:
        return server.post().status_code == 503
    except httpx.TransportError:
        return True


def test_sigterm_takes_no_new_work_and_lets_replies_end(serve):
    with serve() as server:
        stream = server.chat(stream=True, **ENDLESS | {"max_tokens": 4000})
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: refuses_work(server))
        assert list(stream)[-1].choices[0].finish_reason == "length"
        assert server.process.wait(20) == 0


@pytest.mark.parametrize(
    ("sign", "config", "status"),
    [(signal.SIGTERM, "shutdown_time: 0.2s", 0), (signal.SIGINT, None, -signal.SIGINT)],
)
def test_replies_that_may_not_go_on_end_with_an_error_event(serve, sign, config, status):
    with serve(config) as server:
        stream = server.chat(stream=True, **ENDLESS)
        server.process.send_signal(sign)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        assert server.process.wait(20) == status
        assert "Traceback" not in server.log


def test_a_second_signal_exits_at_once(serve):
    with serve("shutdown_time: 1h") as server, server.chat(stream=True, n=16, **ENDLESS):
        server.process.send_signal(signal.SIGTERM)
        server.wait_for("Stopping")
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(20) == 128 + signal.SIGTERM


def test_sigterm_does_not_wait_for_an_upload(serve):
    with serve("shutdown_time: 1h") as server, connection(server, "{", missing=9):
        assert server.post().status_code == 200
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(20) == 0
        assert "Traceback" not in server.log
