"""The arguments that commands share."""

from typing import Annotated

from typer import Argument, Option

DATA_HELP = "A config (a YAML file, or a name such as cifar100), a list, COCO annotations, a folder or shards."

Data = Annotated[str, Argument(help=DATA_HELP, show_default=False)]
Root = Annotated[
    str | None, Option(metavar="FOLDER", help="The data's folder, in place of the config's or the list's.")
]
Split = Annotated[str | None, Option(metavar="NAME", help="The split, by default the first. For a list: train or val.")]
Recipe = Annotated[
    str | None, Option(metavar="YAML", help="Another recipe, written as in a config: presets.random_resized_crop")
]
Keywords = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A keyword of the data set, such as label_column=2. May be repeated."),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
