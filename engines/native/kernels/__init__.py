"""Python that writes the kernels. Its own loops unroll; `Code.loop` is one in the kernel."""
