"""Count the bytes that the dry run's comparison fetches of a published wheel, and show what it finds.

python benchmarks/last_release.py [--limit SIZE] OLD.whl NEW.whl
"""

import argparse
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from wheel_check.config.schema import Publish
from wheel_check.run.record import Artifact
from wheel_check.stages.publish import last_release
from wheel_check.stages.publish.configured import destination_of

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--limit", default=Publish().compare_limit, help="the value of publish.compare-limit")
parser.add_argument("old", type=Path)
parser.add_argument("new", type=Path)
arguments = parser.parse_args()
data, served = arguments.old.read_bytes(), []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            first = int(wanted[1])
            body = data[first : int(wanted[2]) + 1]
            served.append(len(body))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(data)}")
        else:
            body = json.dumps({"files": [{"filename": arguments.old.name, "url": "/file", "hashes": {}}]}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = Publish(repository_url=f"http://127.0.0.1:{server.server_port}/", compare_limit=arguments.limit)
    files = {arguments.new: Artifact(f"dist/{arguments.new.name}", "")}
    destination, others = destination_of(settings, Path()), last_release.OtherCells([], [])
    started = time.process_time()
    for finding in last_release.check(destination, files, settings, others, contents=True):
        print(f"{finding.severity} [{finding.rule}] {finding.where}: {finding.message}")
    seconds = time.process_time() - started
print(f"{sum(served):,} of {len(data):,} bytes in {len(served)} requests; {seconds:.1f} s of CPU")
