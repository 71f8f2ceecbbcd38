"""Reads the program's --help."""


def command_names(aprhost):
    """In the order of the listing: ["run", ..., "rosetta chain", ...]."""
    listing = aprhost("--help").stdout.split("\nOptions:")[0]
    return [line.strip().split("  ")[0] for line in listing.splitlines() if line.startswith("  ")]
