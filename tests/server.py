"""A scripted OpenAI-compatible server on loopback, for faults and exact requests."""

import json
import re
import threading
import time
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LABELS = ("entailment", "neutral", "contradiction")


@dataclass
class Reply:
    body: object = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False  # close the connection halfway through the body
    trickle: bool = False  # send a byte now and then, and never finish


def error(status, message="failed", headers=None, **fields):
    return Reply({"error": {"message": message, **fields}}, status, headers or {})


def text_of(body):
    contents = [message["content"] for message in body.get("messages", [])] or [body["prompt"]]
    return "\n".join(c if isinstance(c, str) else "".join(part["text"] for part in c) for c in contents)


def is_helper(body):
    return "Correct answer:" in text_of(body)


def usual_answer(body):
    number = zlib.crc32(text_of(body).encode())
    return f"Reason {number} holds." if is_helper(body) else f"Because of {number}, the answer is {LABELS[number % 3]}."


def completion(body, text, finish_reason="stop", **message):
    choice = {"message": {"content": text, **message}} if "messages" in body else {"text": text}
    usage = {"prompt_tokens": len(text_of(body)) // 4, "completion_tokens": 10}
    return {"choices": [choice | {"finish_reason": finish_reason}], "usage": usage}


class Server(ThreadingHTTPServer):
    """`answer` takes a request's body, and gives a text, a whole completion, a Reply, or None for the usual."""

    request_queue_size = 256

    def __init__(self, latency=0.0):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.latency, self.answer = latency, usual_answer
        self.requests, self.keys = [], set()
        self.files, self.batches, self.batch_status = {}, [], "completed"
        self.on_batch_created = lambda: None
        self.calls = []  # the path and headers of every call
        self.intercept = lambda method, path, content: None  # may give a Reply in place of the usual
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""

    def model(self, **settings):
        return {"backend": "openai", "model": "scripted", "base_url": self.url, **settings}

    def complete(self, body):
        self.requests.append(body)
        time.sleep(self.latency)
        answer = self.answer(body)
        answer = usual_answer(body) if answer is None else answer
        answer = completion(body, answer) if isinstance(answer, str) else answer
        return answer if isinstance(answer, Reply) else Reply(answer)

    def store(self, content):
        self.files[name := f"file-{len(self.files)}"] = content
        return name

    def create_batch(self, request):
        outputs = {True: [], False: []}
        for line in reversed(self.files[request["input_file_id"]].splitlines()):
            row = json.loads(line)
            reply = self.complete(row["body"])
            result = {"custom_id": row["custom_id"], "response": {"status_code": reply.status, "body": reply.body}}
            outputs[reply.status == 200].append(json.dumps(result))
        done, failed = (self.store("\n".join(lines).encode()) if lines else None for lines in outputs.values())
        self.batches.append(
            request | {"id": f"batch-{len(self.batches)}", "output_file_id": done, "error_file_id": failed}
        )
        return self.on_batch_created() or Reply(self.batches[-1])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.keys.add(self.headers["Authorization"])
        path = self.path.partition("?")[0]
        if self.intercepted(content):
            return
        if path == "/v1/files":
            self.send(Reply({"id": self.server.store(b"\n".join(re.findall(rb'\{"custom_id.*\}', content)))}))
        elif path == "/v1/batches":
            self.send(self.server.create_batch(json.loads(content)))
        else:
            self.send(self.server.complete(json.loads(content)))

    def do_GET(self):
        _, _, kind, *rest = self.path.partition("?")[0].split("/")
        if self.intercepted(b""):
            return
        if kind == "files":
            self.send(Reply(self.server.files[rest[0]]))
        elif rest:
            self.send(Reply({"status": self.server.batch_status} | self.server.batches[int(rest[0][6:])]))
        else:
            self.send(Reply({"data": self.server.batches, "has_more": False}))

    def intercepted(self, content):
        self.server.calls.append((self.path, self.headers))
        reply = self.server.intercept(self.command, self.path, content)
        if reply:
            self.send(reply)
        return bool(reply)

    def send(self, reply):
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        length = 10**6 if reply.trickle else len(content)
        for name, value in {"Content-Type": "application/json", "Content-Length": length, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for _ in range(100 if reply.trickle else 0):
            if not self.server.closing.wait(0.1):
                self.wfile.write(b" ")
        self.wfile.write(content[: len(content) // 2] if reply.cut else content)
        self.close_connection = reply.cut or reply.trickle
