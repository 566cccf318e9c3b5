"""Reading back what the real wandb client wrote, and a server on loopback for it to talk to."""

import gzip
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from marl_rllib.tracking.wandb_internals import records

KEY = "0123456789abcdef" * 2 + "01234567"


def _values(items):
    return {"/".join(each.nested_key) or each.key: json.loads(each.value_json) for each in items}


@dataclass
class Log:
    """One opening of a W&B run."""

    file: Path

    def of(self, kind):
        return [getattr(each, kind) for each in records(self.file) if each.HasField(kind)]

    @property
    def run(self):
        return self.of("run")[0]

    @property
    def config(self):
        return _values(self.run.config.update)

    @property
    def summary(self):
        return _values(item for each in self.of("summary") for item in each.update)

    @property
    def history(self):
        """By environment steps."""
        rows = (_values(each.item) for each in self.of("history"))
        return {row["env_steps"]: row for row in rows}

    @property
    def exit_code(self):
        return self.of("exit")[-1].exit_code


def offline_logs(folder):
    """Oldest first."""
    return [Log(file) for file in sorted(folder.glob("offline-run-*/*.wandb"))]


class Server(ThreadingHTTPServer):
    """As much of W&B's protocol as runs, their histories, files and artifacts need."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lines = defaultdict(dict)  # by run id, then by position
        self.summaries = {}
        self.exit_codes, self.files, self.deleted = {}, {}, set()

    def history(self, run_id):
        return [json.loads(line) for _, line in sorted(self.lines[run_id].items())]

    def delete(self, run_id):
        """As the web page does. The service then refuses its id."""
        self.deleted.add(run_id)
        self.lines.pop(run_id)
        self.summaries.pop(run_id)

    def stream(self, run_id, body):
        chunk = body.get("files", {}).get("wandb-history.jsonl", {"content": [], "offset": 0})
        self.lines[run_id].update(enumerate(chunk["content"], chunk["offset"]))
        if summary := body.get("files", {}).get("wandb-summary.json"):
            self.summaries[run_id] = summary["content"][-1]
        if body.get("complete"):
            self.exit_codes[run_id] = body["exitcode"]
        return {}

    def answer(self, query, variables):
        name = variables.get("name")
        project = {"id": "p", "name": "project", "entity": {"id": "e", "name": "me"}}
        if "upsertBucket" in query:
            bucket = {"id": "b", "name": name, "config": "{}", "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": name not in self.lines}}
        if "createRunFiles" in query:
            files = [{"name": it, "uploadUrl": f"{self.url}/{it}"} for it in variables["files"]]
            return {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": files}}
        if "createArtifactFiles" in query:
            names = [each["name"] for each in variables["input"]["artifactFiles"]]
            node = {"artifact": {"id": "a"}, "storagePath": "", "uploadHeaders": []}
            edges = [{"node": {**node, "uploadUrl": f"{self.url}/{it}"}} for it in names]
            return {"createArtifactFiles": {"files": {"edges": edges}}}
        if mutation := re.search(r"(create|update|commit)Artifact(Manifest)?\b", query):
            manifest = {"id": "m", "file": {"uploadUrl": f"{self.url}/manifest"}}
            artifact = {"id": "a", "state": "PENDING", "artifactSequence": {}}
            return {mutation[0]: {"artifact": artifact, "artifactManifest": manifest}}
        if "RunResumeStatus" in query and name in self.lines:
            lines = [line for _, line in sorted(self.lines[name].items())]
            bucket = {
                "id": "b",
                "name": name,
                "historyLineCount": len(lines),
                "eventsLineCount": 0,
                "logLineCount": 0,
                "historyTail": json.dumps(lines[-1:]),
                "eventsTail": "[]",
                "summaryMetrics": self.summaries.get(name, "{}"),
                "config": "{}",
                "wandbConfig": '{"t": 1}',
            }
            return {"model": {**project, "bucket": bucket}}
        viewer = {"id": "v", "entity": "me", "username": "me", "flags": "{}"}
        return {"viewer": viewer, "project": None}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            content = gzip.decompress(content)
        reply = {}
        if self.path.endswith("/file_stream"):
            reply = self.server.stream(self.path.split("/")[-2], json.loads(content))
        elif self.path == "/graphql":
            body = json.loads(content)
            variables = body.get("variables") or {}
            if "upsertBucket" in body["query"] and variables.get("name") in self.server.deleted:
                text = "was previously created and deleted; try a new run name"
                error = {"message": f"run me/project/{variables['name']} {text}"}
                return self._reply({"errors": [error], "data": {"upsertBucket": None}}, 409)
            reply = {"data": self.server.answer(body["query"], variables)}
        return self._reply(reply)

    def do_PUT(self):
        self.server.files[self.path[1:]] = self.rfile.read(int(self.headers["Content-Length"]))
        self._reply({})

    def _reply(self, reply, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def wandb_server(port=0):
    with Server(port) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
