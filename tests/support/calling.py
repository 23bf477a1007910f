"""A data set whose samples are what a function makes of some items."""

from torch.utils.data import Dataset


class Calling(Dataset):
    def __init__(self, items, function):
        self.items, self.function = items, function

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.function(self.items[index])
