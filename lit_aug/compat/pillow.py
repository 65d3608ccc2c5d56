"""What differs between Pillow's versions. `tests/datasets/test_tiff.py` checks it."""

import PIL

# libtiff flips a YCbCr picture by its orientation when it converts it, and 11.1 then turns it again. 13.0 does not.
TURNS_YCBCR_TIFF_TWICE = int(PIL.__version__.partition(".")[0]) < 13
