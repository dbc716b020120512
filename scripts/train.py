"""accelerate launch scripts/train.py CONFIG --output_dir DIR [--dotted.key value ...]"""

import sys

from modeling_pfrpn.common.errors import DataError
from modeling_pfrpn.images.reading import ImageError
from modeling_pfrpn.training.recipe import load_recipe
from modeling_pfrpn.training.run import train


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(f"usage: {__doc__}")
    try:
        train(load_recipe(sys.argv[1], sys.argv[2:]))
    except (DataError, ImageError, FloatingPointError, OSError) as error:
        sys.exit(f"pfrpn: {error}")


if __name__ == "__main__":
    main()
