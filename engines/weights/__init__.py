"""Reading, quantising and storing weights, for the engines that convert them."""
