#!/usr/bin/env python3
"""Compares `aprhost serve` with llama-server or another aprhost, and times a repeated prefix.

docs/server.md gives the method. Needs a machine on which nothing else runs.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from contestants import MeasurementError

ROOT = Path(__file__).resolve().parent.parent
CLIENTS = 8
CONTEXT = 2304  # Of each client.
PREFIX_TOKENS = 2000
# Seeded, and never the same prompt twice, so no cache helps with the throughput.
CHOOSER = random.Random(1)


def random_tokens(count: int) -> list[int]:
    return [CHOOSER.randrange(1000, 30000) for _ in range(count)]


def is_ready(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except ConnectionError:
            return False


@contextlib.contextmanager
def serving(*command: object) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # A limit on OpenMP's threads would slow only the peer.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    arguments = [str(argument) for argument in (*command, "--host", "127.0.0.1", "--port", port)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(arguments, stdout=quiet, stderr=quiet, env=environment) as process:
        try:
            while not is_ready(port):
                if process.poll() is not None:
                    raise MeasurementError(f"{' '.join(arguments)} exited with {process.returncode}")
                time.sleep(0.05)
            complete(port, random_tokens(8), 2)
            yield port
        finally:
            process.kill()


def complete(port: int, prompt: list[int], new_tokens: int) -> None:
    """One streamed request, which must have exactly the tokens that it asks for."""
    # The bias picks a plain word: llama-server fails a reply that is not UTF-8, as random weights give.
    request = {"prompt": prompt, "max_tokens": new_tokens, "temperature": 0, "logit_bias": {"1000": 100}}
    request |= {"stream": True, "stream_options": {"include_usage": True}}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(
            "POST", "/v1/completions", json.dumps(request), {"Content-Type": "application/json"}
        )
        body = connection.getresponse().read()
    events = [line.removeprefix(b"data: ") for line in body.splitlines() if line.startswith(b"data: {")]
    usage = json.loads(events[-1]).get("usage", {}) if events else {}
    if (usage.get("prompt_tokens"), usage.get("completion_tokens")) != (len(prompt), new_tokens):
        raise MeasurementError(f"the reply is not what was asked for: {body[-500:]!r}")


def throughput(port: int, prompt_tokens: int, new_tokens: int) -> float:
    prompts = [random_tokens(prompt_tokens) for _ in range(CLIENTS)]
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(lambda prompt: complete(port, prompt, new_tokens), prompts))
    return CLIENTS * new_tokens / (time.perf_counter() - start)


def first_token_seconds(port: int, prefix: list[int]) -> float:
    prompt = prefix + random_tokens(16)
    start = time.perf_counter()
    complete(port, prompt, 1)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    peer = parser.add_mutually_exclusive_group(required=True)
    peer.add_argument("--llama-server", type=Path)
    peer.add_argument("--baseline", type=Path, help="another build of aprhost")
    parser.add_argument("--aprhost", type=Path, default=ROOT / "build/bin/aprhost")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prompt-tokens", type=int, default=64)
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument(
        "--setting",
        action="append",
        help="options of llama-server to try, as in --setting='-fa off'; repeatable",
    )
    arguments = parser.parse_args()

    both = ("--threads", arguments.threads, "--parallel", CLIENTS)
    ours = ("serve", arguments.model, *both, "--backend", "cpu", "--context", CONTEXT)
    theirs = (arguments.llama_server, "-m", arguments.model, *both, "-c", CLIENTS * CONTEXT)
    with contextlib.ExitStack() as stack:
        ports = {"aprhost": stack.enter_context(serving(arguments.aprhost, *ours))}
        if arguments.baseline:
            ports["baseline"] = stack.enter_context(serving(arguments.baseline, *ours))
        else:
            for setting in arguments.setting or ["-fa on", "-fa off"]:
                ports[f"llama-server {setting}"] = stack.enter_context(serving(*theirs, *setting.split()))
        rates: dict[str, list[float]] = {name: [] for name in ports}
        for _ in range(arguments.rounds):
            for name, port in ports.items():
                rates[name].append(throughput(port, arguments.prompt_tokens, arguments.new_tokens))
            # The slower settings of the peer leave after the first round.
            best = max(list(ports)[1:], key=lambda name: rates[name][0])
            ports = {name: ports[name] for name in ["aprhost", best]}
        for name, values in rates.items():
            print(
                f"{name}: {statistics.median(values):.1f} tokens/s ({min(values):.1f} to {max(values):.1f})"
            )
        print(
            f"ratio: {statistics.median(rates['aprhost']) / statistics.median(rates[best]):.2f}", flush=True
        )

        prefix = random_tokens(PREFIX_TOKENS)
        for name in ports if arguments.baseline else ["aprhost"]:
            cold, *later = (first_token_seconds(ports[name], prefix) for _ in range(4))
            warm = statistics.median(later)
            print(f"{name}: first token in {cold:.3f} s, {warm:.3f} s if cached: {cold / warm:.0f} times")


if __name__ == "__main__":
    main()
