from .output import say


def compile_() -> None:
    """Compile the kernels now, as when building a container image."""
    from ..tools.compiling import compile_kernels

    say(f"All {compile_kernels()} kernels are ready.")
