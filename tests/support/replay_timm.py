"""timm's own code, with its generator scripted to give what the engine drew."""

import copy
import math
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
from torchvision.transforms.v2 import functional

from torchdata_vision.planning import choices


def _with_generator(step, value, **answers):
    with mock.patch.object(sys.modules[type(step).__module__], "random", SimpleNamespace(**answers)):
        return step(value)


def _in_turn(*numbers):
    waiting = list(numbers)
    return lambda *_: waiting.pop(0)


def _operate(op, image, draws):
    normal, (magnitude, sign, radius, luck, filter_) = choices.normal(draws).item(), draws.uniform(5)[0].tolist()
    if op is None:
        return image
    uniform = _in_turn(*[magnitude] * (op.magnitude_std == math.inf), radius)
    return _with_generator(
        op,
        image,
        random=_in_turn(*[luck] * (op.prob < 1), sign),
        gauss=lambda mean, deviation: mean + deviation * normal,
        uniform=lambda low, high: low + (high - low) * uniform(),
        choice=lambda filters: filters[int(filter_ * len(filters))],
    )


def _resize_keep_ratio(step, image, draws, choice):
    answers, numbers = [], []
    scaled, scale, stretched, aspect = draws.uniform(4)[0].tolist()
    for luck, chance, number in (scaled, step.random_scale_prob, scale), (stretched, step.random_aspect_prob, aspect):
        answers += [luck] * (chance > 0)
        numbers += [number] * (luck < chance)
    uniform = _in_turn(*numbers)
    return _with_generator(
        step, image, random=_in_turn(*answers), uniform=lambda low, high: low + (high - low) * uniform(), choice=choice
    )


def _erase(step, image, sizes, draws):
    """timm is given the same tries, and works the boxes out for itself."""
    luck, count = draws.uniform(2)[0].tolist()
    count = step.min_count + int(count * (step.max_count + 1 - step.min_count))
    boxes = []
    for _ in range(step.max_count):
        boxes.append((draws.uniform(2 * choices.TRIES).reshape(2, -1).T.ravel().tolist(), draws.uniform(2)[0].tolist()))
        draws.seeds()

    def uniform(low, high):
        if not boxes[0][0]:
            boxes.pop(0)  # None of its tries fitted.
        return low + (high - low) * boxes[0][0].pop(0)

    def randint(low, high):
        if counting:
            return counting.pop()
        place = int(boxes[0][1].pop(0) * (high + 1))
        if not boxes[0][1]:
            boxes.pop(0)
        return place

    counting = [count] * (step.min_count != step.max_count)
    return _with_generator(step, image.clone(), random=lambda: luck, uniform=uniform, randint=randint)


def _aug_mix(step, image, draws):
    """Each chain is replayed first, and then stands for a single operation in timm's own mixing."""
    (shares,), (weights,) = choices.mixing_weights(draws, step.alpha, step.width)
    chains = []
    for depth in choices.chain_depths(draws, step.width, step.depth)[0]:
        result = image
        for turn in range(step.depth if step.depth > 0 else 3):
            op = step.ops[draws.below(np.array([len(step.ops)])).item()]
            result = _operate(op if turn < depth else None, result, draws)
        chains.append([lambda _, result=result: result])
    answers = {"dirichlet": lambda *_: weights, "beta": lambda *_: shares[1], "choice": lambda *_, **__: chains.pop(0)}
    with mock.patch.multiple(np.random, **answers):
        return step(image)


def replay_timm(step, image, draws):
    sizes = np.array([functional.get_size(image)])

    def choice(options):
        return options[draws.below(np.array([len(options)])).item()]

    match type(step).__name__:
        case "RandomResizedCropAndInterpolation":
            box = np.ravel(choices.resized_crop_boxes(draws, sizes, step.scale, np.log(step.ratio), step.ratio))
            step = copy.copy(step)
            step.get_params = lambda *_: box.tolist()
            return _with_generator(step, image, choice=choice)
        case "ResizeKeepRatio":
            return _resize_keep_ratio(step, image, draws, choice)
        case "RandomCropOrPad":
            return _with_generator(step, image, randint=lambda low, high: choice(range(high + 1)))
        case "RandomErasing":
            return _erase(step, image, sizes, draws)
        case "AugMixAugment":
            return _aug_mix(step, image, draws)
        case "RandAugment":
            if step.choice_weights is None:
                ops = [choice(step.ops) for _ in range(step.num_layers)]
            else:
                ops = [
                    step.ops[number] for number in choices.shuffled(draws, step.choice_weights)[0, : step.num_layers]
                ]
        case "AutoAugment":
            ops = [*choice(step.policy), None, None][: max(map(len, step.policy))]
        case _:
            return step(image)
    for op in ops:
        image = _operate(op, image, draws)
    return image
