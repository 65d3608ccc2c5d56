"""From one image to pixels, and from many to a batch."""
