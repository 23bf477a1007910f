"""How multiprocessing passes an object on to the children that it starts, whatever they are to run."""

import multiprocessing

from .assumptions import assumption


@assumption("multiprocessing", "the switch in processes that aren't forked")
def _children_copy_the_config() -> bool:
    own = vars(multiprocessing.current_process())["_config"]
    return bool(own and vars(multiprocessing.Process())["_config"] == own)


def hand_to_children(name: str, value: object) -> None:
    """From now on, children that aren't forked unpickle ``value`` as they start. None ends that."""
    if _children_copy_the_config():
        config = vars(multiprocessing.current_process())["_config"]
        config[name] = value
        if value is None:
            del config[name]
