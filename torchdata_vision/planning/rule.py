"""What a rule is, and how the rule for a step is found."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch.nn import ModuleList
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from .._compat import step_settings
from .._compat.modules import qualified_name
from ..kernels.parameters import Floats, Integers
from ..ops.form import IMAGE, Fields, Form, Stage
from ..ops.op import OpList
from ..sampling.draws import Draws


class Unfusable(Exception):
    """The kernels don't reproduce this step. The message tells the user why."""


class Headroom(NamedTuple):
    """How far ``draft=True`` may shrink: from (N, 2) sizes to the fewest source pixels for one output pixel, (N,)."""

    of: Callable[[Integers], Floats]
    key: str


@dataclass(frozen=True)
class Fused:
    """A step as the kernels run it."""

    form: Form  # After the step.
    action: Callable[..., None] | None = None  # Called with an OpList and, if random, its Draws.
    # Fixed: the same for every read, so it can be cached. Random: it takes Draws. Late: it draws nothing, but acts on
    # the finished output, so it is never cached.
    kind: Literal["fixed", "random", "late"] = "fixed"
    headroom: Headroom | None = None
    # Names a cache, so it must spell out all that a fixed action's bytes depend on. Without one, nothing is cached.
    key: str = ""
    can_skip_samples: bool = True  # The action leaves inactive samples alone, so RandomApply may hold it.

    def draw(self, ops: OpList, draws: Draws | None) -> None:
        if self.action:
            self.action(*((ops, draws) if self.kind == "random" else (ops,)))


Rule = TypeVar("Rule", bound=Callable[[Any, Form], Fused])
_RULES: dict[type | str, tuple[Callable[[Any, Form], Fused], Stage]] = {}
SETTINGS: set[str] = set()  # The qualified names of what is no step, but holds settings that a rule reads.
BRANCHING: dict[type, Callable[[Any], list[Any]]] = {}  # Steps that give a list of views, and their branches.
SEQUENCES = {v1.Compose, v2.Compose, torch.nn.Sequential}


def rule(*steps: type | str, until: Stage = Stage.OPEN) -> Callable[[Rule], Rule]:
    """Register a rule for types, a name standing for v1's and v2's. It applies up to stage ``until``."""

    def register(function: Rule) -> Rule:
        for step in steps:
            for kind in [getattr(v1, step), getattr(v2, step)] if isinstance(step, str) else [step]:
                _RULES[kind] = function, until
        return function

    return register


def named_rule(*names: str, until: Stage = Stage.OPEN) -> Callable[[Rule], Rule]:
    """`rule` for the types of a library that we don't import, each named as "module.Class"."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, (function, until)))
        return function

    return register


def _rule_of(kind: type) -> tuple[Callable[[Any, Form], Fused], Stage] | None:
    return _RULES.get(kind) or _RULES.get(qualified_name(kind))


def is_v2(step: Any) -> bool:
    return isinstance(step, v2.Transform)


def is_hooked(step: Any) -> bool:
    """Whether calling ``step`` runs code of the user's besides its class's."""
    patched = not vars(step).keys().isdisjoint(("forward", "transform", "make_params", "get_params"))
    return patched or step_settings.may_have_hooks(step)


def is_known(step: Any) -> bool:
    """Whether a plan reads its settings."""
    kind = type(step)
    return bool(_rule_of(kind)) or kind in (*SEQUENCES, *BRANCHING, ModuleList) or qualified_name(kind) in SETTINGS


def may_be_users(step: Any) -> bool:
    """Whether calling ``step`` may run code of the user's, which may keep state from one call to the next."""
    if not is_known(step) or is_hooked(step) or qualified_name(type(step)) in SETTINGS:
        return True
    members = step if type(step) is torch.nn.Sequential else getattr(step, "transforms", ())
    return any(map(may_be_users, members))


def branches_of(step: Any, form: Form) -> list[Any] | None:
    """The transforms that a branching step applies to one input. Floats reach them as written."""
    if type(step) not in BRANCHING or is_hooked(step) or form.image.floating or form.output.stage is Stage.FINISHED:
        return None
    return None if form.mask and form.mask.reductions else BRANCHING[type(step)](step)


def flatten(transform: Any, fields: Fields = IMAGE) -> list[Any]:
    """The steps of a transform, nested sequences opened. Only v2's pass a mask along."""
    kind = type(transform)
    if kind in SEQUENCES and (is_v2(transform) or fields == IMAGE) and not is_hooked(transform):
        members = transform if kind is torch.nn.Sequential else transform.transforms
        return [step for member in members for step in flatten(member, fields)]
    return [] if transform is None else [transform]


def fuse_step(step: Any, form: Form) -> Fused:
    """Apply the step's rule, or raise `Unfusable`."""
    if (found := _rule_of(type(step))) is None:
        parent = next((kind for kind in type(step).__mro__ if _rule_of(kind)), None)
        raise Unfusable(
            f"a subclass may do anything; {parent.__name__} itself is fused" if parent else "it has no kernel"
        )
    function, until = found
    if is_hooked(step):
        raise Unfusable("it has a hook or a replaced method")
    if not is_v2(step) and (form.mask or form.image.container is tv_tensors.Image):
        raise Unfusable("a v1 step is given v2's types; use its v2 form")
    if form.image.container is np.ndarray:
        raise Unfusable("it is given a NumPy array")
    if form.output.stage > until:
        raise Unfusable("it follows a step that is applied to the finished output; move it earlier")
    try:
        return function(step, form)
    except (AttributeError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        # An odd argument, or a torchvision that keeps it elsewhere. The step itself may well accept it.
        raise Unfusable(f"its settings are not understood ({error})") from error
