import gc
import sys

from bench.cli import main

if __name__ == "__main__":
    # The libraries leave many objects that never die; searching them for garbage takes over a second.
    gc.set_threshold(50_000)
    status = main()
    gc.freeze()
    sys.exit(status)
