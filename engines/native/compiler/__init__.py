"""Python that writes LLVM IR. Its own loops unroll; `Code.loop` is one in the kernel."""
