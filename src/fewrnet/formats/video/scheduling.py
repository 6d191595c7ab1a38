"""Undoes the real-time scheduling that SVT-AV1 sets as root, which would starve every other process."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def preserve_scheduling_policy() -> Iterator[None]:
    """On Linux, give the calling thread, and the threads that the block starts, the caller's previous policy."""
    if sys.platform != "linux":
        yield
        return
    policy, parameters = os.sched_getscheduler(0), os.sched_getparam(0)
    other_thread_ids = _list_thread_ids() - {threading.get_native_id()}
    try:
        yield
    finally:
        if os.sched_getscheduler(0) != policy:
            for thread_id in _list_thread_ids() - other_thread_ids:
                with suppress(ProcessLookupError):
                    os.sched_setscheduler(thread_id, policy, parameters)


def _list_thread_ids() -> set[int]:
    return {int(path.name) for path in Path("/proc/self/task").glob("*")}
