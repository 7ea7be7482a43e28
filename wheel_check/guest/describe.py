"""Prints what wheel-check needs to know about a Python, as JSON."""

import json
import os
import platform
import sys
import sysconfig

markers = {
    "implementation_name": sys.implementation.name,
    "implementation_version": platform.python_version(),
    "os_name": os.name,
    "platform_machine": platform.machine(),
    "platform_python_implementation": platform.python_implementation(),
    "python_full_version": platform.python_version(),
    "python_version": ".".join(platform.python_version_tuple()[:2]),
    "sys_platform": sys.platform,
}
facts = {
    "executable": sys.executable,
    "build": sys.version,
    "abi": f"cp{sys.version_info[0]}{sys.version_info[1]}{sys.abiflags}",
    "markers": markers,
    "path": sys.path[1:],
    "stdlib": sysconfig.get_path("stdlib"),
    "include": sysconfig.get_path("include"),
}
print(json.dumps(facts))
