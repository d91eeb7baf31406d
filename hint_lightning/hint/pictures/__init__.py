"""The pixels that a result keeps: thumbnails, crops, masks and mistakes."""
