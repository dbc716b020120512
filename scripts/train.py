"""accelerate launch scripts/train.py RECIPE --output_dir DIR [--dotted.key value ...], which is `pfrpn train`."""

import sys

from pfrpn.__main__ import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
