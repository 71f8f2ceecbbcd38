"""Reads what a program has written to a pseudo-terminal."""

import errno
import os


def read_all(ours, theirs):
    """Closes both ends. One read may give only a part, even after the program has ended."""
    os.close(theirs)
    shown = b""
    try:
        while piece := os.read(ours, 1 << 16):
            shown += piece
    except OSError as error:
        if error.errno != errno.EIO:  # A terminal's end of file.
            raise
    finally:
        os.close(ours)
    return shown
