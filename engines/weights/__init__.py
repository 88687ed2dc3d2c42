"""Reading, rounding and storing weights, for the engines that convert them."""
