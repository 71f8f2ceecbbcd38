"""The library's C interface, through tests/libs/api/call_library.c, which a sanitizer can watch."""

import itertools
import json
import os
import subprocess

from support.program import SANITIZERS


class LibraryError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Library:
    """`with Library(build, model, reproducible=True) as library`. Without a model, nothing is loaded."""

    def __init__(self, build, model=None, **options):
        self.process = subprocess.Popen(
            [build / "tests/bin/call_library"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            env=os.environ | SANITIZERS,
        )
        self.log = []
        self.numbers = itertools.count()
        if model is not None:
            self.call("load", model, {"backend": "cpu", "thread_count": 1} | options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        output = self.process.communicate(timeout=120)
        assert (self.process.returncode, *output) == (0, "", "")

    def send(self, *words):
        line = "\t".join(json.dumps(word) if isinstance(word, dict) else str(word) for word in words)
        print(line, file=self.process.stdin, flush=True)

    def receive(self):
        while True:
            line = self.process.stdout.readline()
            assert line, self.process.stderr.read()
            status, text = line.rstrip("\n").split("\t", 1)
            if status == "0":
                return json.loads(text)
            if status != "-1":
                raise LibraryError(int(status), text)
            self.log.append(text)

    def call(self, *words):
        self.send(*words)
        return self.receive()

    def answer(self, request):
        return self.call("answer", request)

    def answer_at_once(self, requests):
        """Each on a thread of its own."""
        self.send("answer", *requests)
        return [self.receive() for _ in requests]

    def start(self, request):
        """Gives the number by which the commands stream_... know the stream."""
        number = next(self.numbers) % 64
        self.call("stream_free", number)
        self.call("stream_start", number, request)
        return number

    def pulls(self, stream):
        """The list of events of each pull that is left."""
        return list(iter(lambda: self.call("stream_pull", stream), None))

    def events(self, stream):
        return [event for pull in self.pulls(stream) for event in pull]
