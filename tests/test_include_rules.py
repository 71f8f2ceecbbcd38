"""Each part of the tree includes only what docs/architecture.md allows it."""

import graphlib
import re
from pathlib import Path, PurePosixPath

import pytest

ROOT = Path(__file__).resolve().parent.parent
PARTS = ["sdk", "core", "plugins", "libs", "apps"]
HOST_LIBRARIES = ("boost/", "hwloc", "spdlog/", "toml++/")


def resolve(source, header):
    """The file that an #include names, or None if it is not the project's."""
    for folder in [
        *(ROOT / source).parents[: len(source.parts)],
        ROOT / "sdk/include",
        ROOT / "libs/api/include",
    ]:
        if (folder / header).is_file():
            return PurePosixPath((folder / header).resolve().relative_to(ROOT))
    return None


def includes():
    for part in PARTS:
        for path in sorted((ROOT / part).rglob("*")):
            if path.suffix in {".h", ".hpp", ".c", ".cpp", ".inc"}:
                for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE):
                    yield PurePosixPath(path.relative_to(ROOT)), header


def is_plugin(folder):
    listing = ROOT / folder / "CMakeLists.txt"
    return listing.is_file() and "aprhost_add_plugin(" in listing.read_text()


def is_allowed(source, header):
    part, target = source.parts[0], resolve(source, header)
    if target is None:
        return part not in {"sdk", "plugins"} or not header.startswith(HOST_LIBRARIES)
    if source.is_relative_to("sdk/include/aprhost/abi"):
        return target.is_relative_to("sdk/include/aprhost/abi")
    if target.is_relative_to("sdk/include") or (
        source.match("sdk/examples/embed*/*") and target.is_relative_to("libs/api/include")
    ):
        return True
    if part == "plugins":
        own, theirs = PurePosixPath(*source.parts[:3]), PurePosixPath(*target.parts[:3])
        return own == theirs or (own.parent == theirs.parent and not is_plugin(theirs))
    below = {"sdk": [], "core": [], "libs": ["core"], "apps": ["core", "libs"]}[part]
    return target.parts[0] in [part, *below]


def test_the_tree_obeys_the_rules():
    assert [f"{source}: {header}" for source, header in includes() if not is_allowed(source, header)] == []


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("sdk/src/graph.cpp", "core/registry.hpp"),
        ("sdk/include/aprhost/abi/base.h", "aprhost/sdk/error.hpp"),
        ("core/registry.cpp", "libs/model/network.hpp"),
        ("core/registry.cpp", "sdk/src/decode.hpp"),
        ("libs/model/network.cpp", "apps/cli/command.hpp"),
        ("plugins/backends/reference/reference.cpp", "core/registry.hpp"),
        ("plugins/backends/reference/reference.cpp", "../../../core/registry.hpp"),
        ("plugins/backends/reference/reference.cpp", "boost/dll.hpp"),
        ("plugins/backends/cpu/plugin.cpp", "../reference/reference.cpp"),
        ("apps/cli/main.cpp", "plugins/backends/reference/reference.cpp"),
    ],
)
def test_a_breach_is_seen(source, header):
    assert not is_allowed(PurePosixPath(source), header)


def test_libraries_have_no_cycle():
    uses = graphlib.TopologicalSorter()
    for source, header in includes():
        target = resolve(source, header)
        if target and source.parts[0] == target.parts[0] == "libs" and source.parts[1] != target.parts[1]:
            uses.add(source.parts[1], target.parts[1])
    assert "model" in list(uses.static_order())
