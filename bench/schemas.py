#!/usr/bin/env python3
"""Asks `aprhost serve` for a reply to each of a seeded sample of JSON schemas, and judges it with jsonschema.

docs/structured-output.md gives the method. Exits with 1 if the server called an invalid reply a success.
"""

import argparse
import collections
import contextlib
import http.client
import json
import random
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
from serve import ROOT, serving

PROMPT = (
    "Here is a JSON schema:\n\n{schema}\n\nWrite one short example of JSON data that follows this schema."
)
SHOWN_CHARACTERS = 4000
SAMPLING = ["temperature", "frequency_penalty"]
DRAFTS = [jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator]
FORMATS = jsonschema.Draft202012Validator.FORMAT_CHECKER
OUTCOMES = {
    "valid": "Ended in a valid reply",
    "cut": "Cut at the token limit",
    "failed": "Failed with an error",
    "unjudged": "Ended, but jsonschema cannot read the schema",
    "invalid": "Invalid, yet reported as a success",
}


def exact_multiple_of(validator: Any, step: float, value: Any, _: Any) -> Iterator[Exception]:
    """jsonschema divides floats, and so finds that 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


def draft_of(schema: Any) -> Any:
    """The one that it declares, or else the newest under which it is well formed."""
    if declared := jsonschema.validators.validator_for(schema, None):
        return declared
    return next((draft for draft in DRAFTS if draft(draft.META_SCHEMA).is_valid(schema)), DRAFTS[0])


def judge(schema: Any, reply: str) -> tuple[str, str]:
    """Gives the outcome, and the reason for it."""
    draft = jsonschema.validators.extend(draft_of(schema), {"multipleOf": exact_multiple_of})
    # Without `$schema` the root keeps this class when it is referred to. An empty registry fetches nothing.
    rules = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    validator = draft(rules, format_checker=FORMATS, registry=referencing.Registry())
    try:
        validator.validate(json.loads(reply))
    except (json.JSONDecodeError, jsonschema.ValidationError) as error:
        return "invalid", str(error).partition("\n")[0]
    except (re.error, referencing.exceptions.Unresolvable, jsonschema.exceptions.UnknownType) as error:
        return "unjudged", str(error).partition("\n")[0]
    return "valid", ""


def ask(port: int, path: Path, options: argparse.Namespace) -> dict[str, Any]:
    schema = json.loads(path.read_bytes())
    shown = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))[:SHOWN_CHARACTERS]
    request = {
        "messages": [{"role": "user", "content": PROMPT.format(schema=shown)}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
        "max_tokens": options.max_tokens,
        "seed": options.seed,
    }
    request |= {name: value for name in SAMPLING if (value := getattr(options, name)) is not None}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(
            "POST", "/v1/chat/completions", json.dumps(request), {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        body = json.load(response)
    result = {"schema": str(path.relative_to(options.folder))}
    if response.status != 200:
        return result | {
            "outcome": "refused" if response.status == 400 else "failed",
            "reason": body["error"]["message"],
        }
    [choice] = body["choices"]
    reply = choice["message"]["content"]
    outcome, reason = ("cut", "") if choice["finish_reason"] == "length" else judge(schema, reply)
    return result | {
        "outcome": outcome,
        "reason": reason,
        "tokens": body["usage"]["completion_tokens"],
        "reply": reply,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="every .json file in it or below it is a schema")
    parser.add_argument("model")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--max-tokens", type=int, default=2048)
    parser.add_argument("--temperature", type=float, help="by default, the server chooses how to sample")
    parser.add_argument("--frequency-penalty", type=float, help="by default, there is none")
    parser.add_argument("--parallel", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--aprhost", type=Path, default=ROOT / "build" / "bin" / "aprhost")
    parser.add_argument("--log", type=argparse.FileType("w"), help="gets a line of JSON for each schema")
    options = parser.parse_args()
    paths = sorted(options.folder.rglob("*.json"))
    if not 0 < options.count <= len(paths):
        parser.error(f"--count must be from 1 to the {len(paths)} schemas in {options.folder}")
    sample = random.Random(options.seed).sample(paths, options.count)

    counts: collections.Counter[str] = collections.Counter()
    command = [
        options.aprhost,
        "serve",
        options.model,
        "--parallel",
        options.parallel,
        "--threads",
        options.threads,
    ]
    with serving(*command) as port, ThreadPoolExecutor(options.parallel) as pool:
        for result in pool.map(lambda path: ask(port, path, options), sample):
            counts[result["outcome"]] += 1
            if result["outcome"] != "valid":
                print(result["outcome"], result["schema"], result["reason"][:200], file=sys.stderr)
            if options.log:
                print(json.dumps(result), file=options.log, flush=True)

    print(f"{len(sample)} of {len(paths)} schemas, seed {options.seed}")
    print(f"Formats checked: {', '.join(sorted(FORMATS.checkers))}")
    print("\n| Outcome | Schemas | Share |\n|---|---|---|")
    rows = {"Accepted": len(sample) - counts["refused"]} | {
        name: counts[key] for key, name in OUTCOMES.items()
    }
    for name, count in rows.items():
        print(f"| {name} | {count} | {count / len(sample):.1%} |")
    return 1 if counts["invalid"] else 0


if __name__ == "__main__":
    sys.exit(main())
