"""Our own kernels, compiled by LLVM for this CPU and this model when it loads."""
