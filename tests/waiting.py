import socket
import time


def until(condition, timeout_s=60):
    ends_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < ends_s, "the condition never held"
        time.sleep(0.01)
    return result


def unused_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"
