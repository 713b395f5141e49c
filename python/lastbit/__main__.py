"""The `lastbit` command, which is the C++ program that the wheel holds."""

import os
import signal
import sys

from lastbit import _native


def main() -> None:
    program = os.path.join(os.path.dirname(_native.__file__), "lastbit")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores these, and exec would keep that.
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
