"""What goes with the image and is not made of pixels: checks, boxes, keypoints, labels, and replay."""
