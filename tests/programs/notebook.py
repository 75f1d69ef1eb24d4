"""Usage: notebook.py CELL...

Runs cells in the kernel named cushadow, and prints each one's status, errors and output as JSON.
"""

import json
import sys

from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel(kernel_name="cushadow")
try:
    for cell in sys.argv[1:]:
        messages = []
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=60)["content"]
        contents = [message["content"] for message in messages]
        errors = ["\n".join(each["traceback"]) for each in contents if "traceback" in each]
        output = "".join(each.get("text", "") for each in contents)
        print(json.dumps([reply.get("ename", reply["status"]), errors, output]))
finally:
    manager.shutdown_kernel(now=True)
