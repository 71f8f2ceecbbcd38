#!/usr/bin/env python3
"""Measures --draft against plain generation on a real chat model, alternating the two."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROSE = (ROOT / "tests/support/prose.txt").read_text().split("\n\n")[0]
CODE = """def load_scores(path):
    scores = {}
    with open(path) as file:
        for line in file:
            name, value = line.strip().split(",")
            scores.setdefault(name, []).append(float(value))
    return scores


def best_player(scores):
    averages = {name: sum(values) / len(values) for name, values in scores.items()}
    return max(averages, key=averages.get)
"""
TASKS = {
    "quote": [f"Repeat this text exactly:\n\n{PROSE}"],
    "edit": [f"Rewrite this code with the function load_scores renamed to read_scores:\n\n{CODE}"],
    "story": ["Write a long story about a fox.", "--temperature", "1", "--seed", "1", "--ignore-eos"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--draft", default="lookup")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--aprhost", default=ROOT / "build/bin/aprhost")
    arguments = parser.parse_args()

    print("| Task | Tokens | Guesses right | Speed-up (range) |\n|---|---|---|---|")
    for name in arguments.tasks:
        prompt = TASKS[name]
        command = [arguments.aprhost, "run", arguments.model, "--json", "-n", "256", "-p", *prompt, "--draft"]
        ratios = []
        for round_number in range(arguments.rounds):
            order = ["off", arguments.draft][:: 1 if round_number % 2 else -1]
            runs = {
                d: json.loads(subprocess.check_output([*command, d], stderr=subprocess.DEVNULL))
                for d in order
            }
            plain, drafted = runs["off"], runs[arguments.draft]
            if plain["tokens"] != drafted["tokens"]:
                raise SystemExit(f"{name}: the reply changed with --draft")
            ratios.append(plain["reply_seconds"] / drafted["reply_seconds"])
        guesses = f"{drafted['accepted_tokens']} of {drafted['drafted_tokens']}"
        gain = f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"| {name} | {len(plain['tokens'])} | {guesses} | {gain} |")


if __name__ == "__main__":
    main()
