"""accelerate launch scripts/train.py CONFIG --output_dir DIR [--dotted.key value ...]"""

import sys

from modeling_pfrpn.data.records import DataError
from modeling_pfrpn.proposal.pictures import PictureError
from modeling_pfrpn.training.recipe import load_recipe
from modeling_pfrpn.training.run import train


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(f"usage: {__doc__}")
    try:
        train(load_recipe(sys.argv[1], sys.argv[2:]))
    except (DataError, PictureError, FloatingPointError, OSError) as error:
        sys.exit(f"pfrpn: {error}")


if __name__ == "__main__":
    main()
