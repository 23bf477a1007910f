"""Where Transformers' image processors look up the functions that they share."""

import sys
from typing import Any

from .assumptions import assumption

BACKENDS = "transformers.image_processing_backends"


def on_arrays(name: str) -> tuple[dict[str, Any], str]:
    """The namespace and key under which the PIL back end has the function of ``image_transforms`` with this name."""
    return vars(sys.modules[BACKENDS]), f"np_{name}"


@assumption("Transformers", "the recording of its image processors")
def are_in_place() -> bool:
    module = sys.modules[BACKENDS]
    methods = module.TorchvisionBackend.process_image, module.PilBackend.process_image, module.PilBackend.preprocess
    functions = [namespace[key] for namespace, key in map(on_arrays, ("resize", "center_crop", "rescale", "normalize"))]
    return all(map(callable, [*methods, *functions, module.BatchFeature.convert_to_tensors]))
