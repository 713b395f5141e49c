"""The `lastbit` command, which is the C++ program that the wheel holds."""

import os
import signal
import subprocess
import sys

from lastbit import _native


def main() -> None:
    program = os.path.join(os.path.dirname(_native.__file__), "lastbit")
    if sys.platform == "win32":
        # There an exec ends this process at once, and the command's status would be lost.
        sys.exit(subprocess.call([program + ".exe", *sys.argv[1:]]))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores these, and exec would keep that.
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
