"""What a user does to a program in a terminal, on any platform."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

_CTRL_C, _CTRL_BREAK, _CTRL_CLOSE = 0, 1, 2
_SECONDS_TO_CLOSE = 60  # Windows allows 5, but a test machine may be busy.


@contextmanager
def in_terminal(command, **options):
    """Start `command` in a terminal of its own, with all its output in one pipe. It is killed afterwards."""
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NO_WINDOW
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # Ignoring Ctrl-C would be inherited.
    else:
        options |= {"start_new_session": True, "preexec_fn": _heed_signals}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, errors="replace", **streams, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def press_ctrl_c(process):
    _tell_console(process, _CTRL_C) if sys.platform == "win32" else os.killpg(process.pid, signal.SIGINT)


def press_ctrl_break(process):
    """Where there is no such key, the whole group is told to end, as a service manager does it."""
    _tell_console(process, _CTRL_BREAK) if sys.platform == "win32" else os.killpg(process.pid, signal.SIGTERM)


def close_terminal(process):
    _tell_console(process, _CTRL_CLOSE) if sys.platform == "win32" else os.killpg(process.pid, signal.SIGHUP)


def survivors(family, seconds=30):
    """Those of the processes that still run after `seconds`. They are killed."""
    deadline = time.monotonic() + seconds
    while (left := list(filter(alive, family))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return left


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _heed_signals():
    """A background job starts with these ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def _tell_console(process, event):
    """From another process, since a process has only one console."""
    subprocess.run([sys.executable, "-P", __file__, str(process.pid), str(event)], check=True)


def _send_console_event(pid, event):
    """As Windows does it: a new thread in each process runs its handlers. After a closing, the process is ended."""
    kernel = ctypes.WinDLL("kernel32")
    kernel.OpenProcess.restype = kernel.CreateRemoteThread.restype = ctypes.c_void_p
    kernel.FreeConsole()
    assert kernel.AttachConsole(pid)
    attached = (ctypes.c_ulong * 256)()
    members = set(attached[: kernel.GetConsoleProcessList(attached, len(attached))]) - {os.getpid()}
    kernel.FreeConsole()
    for member in sorted(members, key=lambda each: -psutil.Process(each).create_time()):  # the youngest first
        handle = ctypes.c_void_p(kernel.OpenProcess(0x1FFFFF, False, member))
        thread = kernel.CreateRemoteThread(
            handle, None, None, kernel.CtrlRoutine, ctypes.c_void_p(event), 0, None
        )
        if event == _CTRL_CLOSE:
            kernel.WaitForSingleObject(ctypes.c_void_p(thread), 1000 * _SECONDS_TO_CLOSE)
            kernel.TerminateProcess(handle, 1)


if __name__ == "__main__":
    _send_console_event(*map(int, sys.argv[1:]))
