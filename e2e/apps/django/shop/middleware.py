import threading
import time


def delay(get_response):
    """Makes a request slow by the milliseconds in X-Delay."""
    def middleware(request):
        response = get_response(request)
        time.sleep(int(request.headers.get("X-Delay", 0)) / 1000)
        return response
    return middleware


def one_at_a_time(get_response):
    """Keeps SQLite from refusing the admin's transactions when they overlap."""
    lock = threading.Lock()

    def middleware(request):
        with lock:
            return get_response(request)
    return middleware
