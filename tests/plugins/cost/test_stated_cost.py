"""`conform` holds a backend to the memory that it says a graph costs."""

import pytest
from support.abi import proxy


def check_of(aprhost, folder, plugin, env, status=0):
    report = aprhost.json("conform", folder, "--only", f"{plugin}/StatesItsCost", env=env, status=status)
    (check,) = report["checks"]
    return check


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_true_cost_passes(aprhost, build, backend):
    assert check_of(aprhost, build / "plugins", backend, {})["outcome"] == "passed"


@pytest.mark.parametrize(
    ("twist", "detail"),
    [
        ("halves-the-cache", "with its cache full it takes"),
        ("forgets-the-windows", "the cache takes no memory"),
        ("reads-weights", "it read weights"),
    ],
)
def test_a_wrong_cost_fails(aprhost, build, twist, detail):
    check = check_of(
        aprhost, build / "tests/misstating", "misstating", {"APRHOST_TEST_TWIST": twist}, status=5
    )
    assert check["outcome"] == "failed" and detail in check["details"][0]


def test_a_backend_of_version_1_need_not_state_one(aprhost, build):
    folder, env = proxy(build, "backend")
    check = check_of(aprhost, folder, "proxy", env)
    assert check["outcome"] == "refused" and "the host estimates it" in check["details"][0]
