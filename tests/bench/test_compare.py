"""bench/compare.py, with scripts in place of aprhost, the peers and systemd-run."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "bench/compare.py"
FILE_BYTES = 2**31

# A token reads 90 MB of weights, and 10 MB of the cache in the middle of a reply of 64.
DESCRIPTION = json.dumps(
    dict.fromkeys(
        ["vocabulary", "experts", "chosen_experts", "weight_bytes", "expert_bytes", "state_bytes"], 0
    )
    | {"layers": "LAYERS", "whole_layers": 99, "dense_bytes": 90_000_000, "caches": [[0, 312_500]]}
).replace('"LAYERS"', "%s")
BATCHED = r"printf '| B | S_TG t/s |\n|-|-|\n| 8 | %s |\n| 8 | 1 |\n' $rate"
KILLS = 'if echo "$0 $*" | grep -qE -- "${KILLED:-never}"; then kill -9 $$; fi'
STAND_INS = {
    "bench/seeded_model": f"""[ -z "$4" ] || truncate -s {FILE_BYTES} "$4"
        printf '{DESCRIPTION}' $(($2 ? $2 : 99))""",
    "bench/memory_bandwidth": "echo ${1}0000000000",
    "bin/aprhost": """case $* in *"--threads 1 "*) rate=40;; *) rate=120;; esac
        printf '{"device": "x", "prefill_tokens_per_second": %s0, ' $rate
        printf '"decode_tokens_per_second": %s}' $rate""",
    "llama/llama-bench": """case $* in *"-fa off"*) rate=50;; *) rate=80;; esac
        case $* in *jsonl*) for _ in $(echo "${12}" | tr , ' '); do echo '{"avg_ts": 99}'; done; exit;; esac
        echo '[{"avg_ts": 1}, {"avg_ts": '$rate'}]'""",
    "llama/llama-batched-bench": f"{KILLS}; rate=30; {BATCHED}",
    "ik/llama-bench": f"{KILLS}\n"
    + """case $* in *"-rtr 0 -fa 0"*) rate=96;; *"-rtr 0"*) rate=70;; *) rate=60;; esac
        case $* in *"${IK_FAILS:-never}"*) echo out of memory >&2; exit 1;; esac
        echo '[{"avg_ts": '$rate'}]'""",
    "ik/llama-batched-bench": f"rate=60; {BATCHED} >&2",
    # A limit on the data segment stands in for a cgroup's.
    "path/systemd-run": """case $SYSTEMD in
        absent) echo "Failed to connect to bus" >&2; exit 1;;
        working) ulimit -d $((${5#MemoryMax=} / 1024));; esac
        shift 7; exec "$@" """,
}


class Bench:
    def __init__(self, folder):
        self.folder, self.log = folder, folder / "log"
        for name, body in STAND_INS.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(f'#!/bin/sh\necho {name} $* >> "{self.log}"\n{body}\n')
            (folder / name).chmod(0o755)

    def run(self, *arguments, peers=("llama", "ik"), **variables):
        self.log.write_text("")
        options = [word for peer in peers for word in (f"--{peer}-bench", f"{peer}/llama-bench")]
        options += ["--build", ".", "--out", "out", "--threads", 2, "--rounds", 2, "--trials", 1, *arguments]
        environment = os.environ | {"PATH": f"{self.folder}/path:{os.environ['PATH']}"} | variables
        command = [sys.executable, SCRIPT, *map(str, options)]
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)

    def table(self, *arguments, **others):
        ended = self.run(*arguments, **others)
        assert ended.returncode == 0, ended.stderr
        header, _, *rows = (line[2:-2].split(" | ") for line in ended.stdout.splitlines() if "|" in line)
        return [dict(zip(header, row, strict=True)) for row in rows]

    def calls(self, pattern):
        return [line for line in self.log.read_text().splitlines() if re.search(pattern, line)]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_a_row_is_against_the_best_setting_of_the_best_peer(bench):
    assert bench.table("--rows", "shape-generation-llama-3-8b", "--layers", 4) == [
        {
            "Work, in tokens/s": "Generation, Llama 3 8B (4 of 99 layers)",
            "aprhost": "120.0",
            "Best peer": "96.0 (ik_llama.cpp -rtr 0 -fa 0)",
            "Ratio (range)": "**1.25×** (1.25 to 1.25)",
            "Of bandwidth": "60%",
            "Other peers": "llama.cpp -fa on: 80.0",
        }
    ]
    turns = [line.partition("/")[0] for line in bench.calls("-n 64|--new-tokens 64")]
    assert turns == ["bin", "llama", "ik", "ik", "llama", "bin"]


def test_settings_are_tried_on_a_shorter_prompt_and_only_the_faster_peer_repeats_the_long_one(bench):
    bench.table("--rows", "shape-long-gemma-4-e2b", "--rounds", 3)
    assert (len(bench.calls("^ik.*-p 2048")), len(bench.calls("^llama.*-p 16,2048"))) == (4, 3)
    assert len(bench.calls("^(ik|llama).*-ub 2048")) == 2
    assert (len(bench.calls("^ik.*-p 8192")), len(bench.calls("^llama.*--no-warmup -p 16,8192"))) == (3, 1)


def test_llama_cpp_reaches_a_depth_once_for_all_rounds(bench):
    (row,) = bench.table("--rows", "deep", "--rounds", 3)
    assert row["Best peer"] == "99.0 (llama.cpp -fa on)"
    assert len(bench.calls("^llama.*-d 4096")) == len(bench.calls("^ik.*-gp 4096,64")) == 1


def test_a_peer_that_is_far_behind_runs_no_round(bench):
    (row,) = bench.table("--rows", "parallel")
    assert (row["Best peer"], row["Other peers"]) == (
        "60.0 (ik_llama.cpp -rtr -fa on)",
        "llama.cpp -fa on: 30.0 in its trial",
    )
    assert not bench.calls("^llama.*-ntg 32")


def test_a_setting_that_fails_loses_and_a_peer_that_fails_is_named(bench):
    (row,) = bench.table("--rows", "generate-small", IK_FAILS="-rtr 1")
    assert row["Best peer"] == "96.0 (ik_llama.cpp -rtr 0 -fa 0)"
    (row,) = bench.table("--rows", "generate-small", "--again", IK_FAILS="-rtr")
    assert row["Best peer"] == "80.0 (llama.cpp -fa on)"
    assert row["Other peers"].endswith("failed in its trial")


def test_with_mapped_weights_no_program_repacks(bench):
    bench.table("--rows", "shape-mapped-qwen3.5-2b")
    assert len(bench.calls("--new-tokens 64.*--weights mapped")) == 2
    assert bench.calls("^ik") == bench.calls("^ik.*-rtr 0") != []
    assert bench.calls("^llama") == bench.calls("^llama.*--no-repack") != []


def test_alone_it_gives_the_speed_for_each_number_of_threads(bench):
    rows = bench.table("--rows", "threads-generation-llama-3-8b-*", "--threads", 6, peers=())
    assert [list(row.values())[1:] for row in rows] == [
        ["1", "40.0", "1.0×", "40%"],
        ["2", "120.0", "3.0×", "60%"],
        ["4", "120.0", "3.0×", "30%"],
        ["6", "120.0", "3.0×", "20%"],
    ]


def test_every_program_gets_memory_for_half_of_the_file(bench):
    (row,) = bench.table("--rows", "half-memory", SYSTEMD="working")
    assert row["Ratio (range)"].startswith("**1.25×**")
    runs = bench.calls("^(bin|ik|llama)/.*qwen3-30b")
    assert len(bench.calls(f"^path.*MemoryMax={FILE_BYTES // 2} ")) == len(runs) == 8
    assert not bench.calls("--weights|-rtr 1")


@pytest.mark.parametrize(
    ("killed", "best", "others"),
    [
        (
            "no-repack",
            "96.0 (ik_llama.cpp -rtr 0 -fa 0)",
            "llama.cpp -fa on --no-repack: killed in its trial",
        ),
        ("-fa 0.*-n 64", "70.0 (ik_llama.cpp -rtr 0 -fa 1)", "ik_llama.cpp -rtr 0 -fa 0: killed in a round"),
        ("-rtr.*-n 64", "30.0 (llama.cpp -fa on --no-repack)", "-rtr 0 -fa 1: killed in a round"),
        ("no-repack|-rtr", "", "ik_llama.cpp -rtr 0 -fa 1: killed in its trial"),
    ],
)
def test_a_peer_that_is_killed_for_lack_of_memory_is_shown_and_the_run_goes_on(bench, killed, best, others):
    rows = bench.table("--rows", "half-memory", "prompt-small", SYSTEMD="working", KILLED=killed)
    assert [row["aprhost"] for row in rows] == ["1200.0", "120.0"]
    assert rows[1]["Best peer"] == best
    assert others in rows[1]["Other peers"]


@pytest.mark.parametrize(("state", "reason"), [("absent", "Failed to connect"), ("idle", "does not enforce")])
def test_without_a_working_limit_that_row_is_skipped_with_the_reason(bench, state, reason):
    measured, skipped = bench.table("--rows", "half-memory", "prompt-small", SYSTEMD=state)
    assert measured["aprhost"] == "1200.0"
    assert skipped["aprhost"].startswith("skipped: systemd-run") and reason in skipped["aprhost"]
    assert not bench.calls("qwen3-30b")


def test_a_cgroup_gets_the_limit_unless_it_is_in_use(bench, tmp_path):
    cgroup = tmp_path / "cgroup"
    cgroup.mkdir()
    (cgroup / "cgroup.procs").write_text("")
    (row,) = bench.table("--rows", "half-memory", "--cgroup", cgroup)
    assert "does not enforce" in row["aprhost"]
    assert int((cgroup / "memory.max").read_text()) > 0
    (cgroup / "memory.max").unlink()
    (row,) = bench.table("--rows", "half-memory", "--cgroup", cgroup)
    assert "has processes in it" in row["aprhost"]
    assert not (cgroup / "memory.max").exists()


def test_a_later_run_adds_rounds_and_mixes_nothing(bench):
    row = ("--rows", "shape-prompt-qwen2.5-1.5b")
    bench.table(*row)
    bench.table(*row, "--rounds", 3)
    assert len(bench.calls("^ik")) == len(bench.calls("--prompt-tokens 512")) == 1
    assert not bench.calls("^bench/seeded_model.*partial")
    assert "other layers or peers" in bench.run(*row, "--layers", 8).stderr
    assert "other layers or peers" in bench.run(*row, peers=["ik"]).stderr
    assert "holds results from" in bench.run(*row, "--threads", 3).stderr


def test_a_missing_program_is_found_before_anything_runs(bench):
    ended = bench.run("--rows", "prompt-small", "start")
    assert ended.returncode == 1
    assert "llama-completion does not exist" in ended.stderr
    assert not bench.calls("^(bin|ik|llama)")
