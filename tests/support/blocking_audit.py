"""`python blocking_audit.py ARGS...` runs fab, and reports each blocking call on its event loop.

A blocking call is the start of git or gh, or a wait for a file lock.
"""

import asyncio
import os
import sys
import traceback

from fab.cli.main import invoke_command


def audit_event(event, arguments):
    if event not in ("subprocess.Popen", "fcntl.flock") or not asyncio.events._get_running_loop():
        return
    stack = traceback.extract_stack()
    if event == "fcntl.flock":
        is_blocking = any(frame.name == "lock_file" for frame in stack)
    else:
        is_blocking = arguments[0] in ("git", "gh")
    if is_blocking:
        callers = " > ".join(frame.name for frame in stack[-9:-1])
        print(f"blocking call on the event loop: {callers}", file=sys.stderr, flush=True)


sys.addaudithook(audit_event)
exit_code = invoke_command(sys.argv[1:])
sys.stdout.flush()
os._exit(exit_code)
