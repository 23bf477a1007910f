"""Turns the switch on when torch is first imported. ``torchdata-vision run`` puts this folder first on the path.

Every Python that the command starts runs this, whatever its version and packages. So it imports next to nothing.
"""

import os
import sys


def _turn_on() -> None:
    try:
        from torchdata_vision.switch.installing import install_for_run
    except ImportError as error:
        sys.stderr.write(
            f"torchdata_vision: the switch is off in {sys.executable}, which can't import it ({error}). "
            "Install the package in that environment.\n"
        )
    else:
        install_for_run()


class _AfterTorch:
    """A finder that leaves the finding of torch to the others, and follows its import."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "torch":
            return None
        others = (each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec"))  # type: ignore[arg-type]
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec and spec.loader and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_turn_on(module: object) -> None:
                execute(module)  # type: ignore[arg-type]
                if module is sys.modules.get("torch") and self in sys.meta_path:  # type: ignore[comparison-overlap]
                    sys.meta_path.remove(self)  # type: ignore[arg-type]
                    _turn_on()

            vars(spec.loader)["exec_module"] = execute_and_turn_on
        return spec


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
    if "TORCHDATA_VISION_SWITCH" in os.environ:
        if "torch" in sys.modules:  # A .pth file has imported it.
            _turn_on()
        else:
            sys.meta_path.insert(0, _AfterTorch())  # type: ignore[arg-type]
    own = sys.modules.pop("sitecustomize")
    try:  # Any that this one hides takes its place.
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


_start()
