"""From an image's file to the views that an encoder takes, and the tokens around them."""
