"""Ready-made decoder exports, in the layout of Optimum and Transformers.js."""
