"""CIFAR-100 under Lightning, on one device or several.

python examples/with_lightning.py data --download --devices 2
"""

import argparse

import lightning
import torch
from torch import nn
from torchmetrics.classification import MulticlassAccuracy

from torchdata_vision import Cifar100Augmented, make_loader


class Cifar(lightning.LightningDataModule):
    def __init__(self, root, batch_size, download):
        super().__init__()
        self.root, self.batch_size, self.download = root, batch_size, download

    def setup(self, stage):
        self.train = Cifar100Augmented(self.root, download=self.download)
        self.test = Cifar100Augmented(self.root, train=False)

    def train_dataloader(self):
        return make_loader(self.train, self.batch_size)

    def val_dataloader(self):
        return make_loader(self.test, self.batch_size, shuffle=False, pad=False)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layers = []
        for inputs, outputs in (3, 32), (32, 64), (64, 128):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 4 * 4, 100))
        self.accuracy = MulticlassAccuracy(100, average="micro")

    def training_step(self, batch):
        images, labels = batch
        return nn.functional.cross_entropy(self.network(images), labels)

    def validation_step(self, batch):
        images, labels = batch
        self.accuracy.update(self.network(images), labels)

    def on_validation_epoch_end(self):
        self.print(f"epoch {self.current_epoch}: accuracy {self.accuracy.compute():.2%}")
        self.accuracy.reset()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root")
    parser.add_argument("--download", action="store_true")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=128, help="for each device")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--resume", help="a file from checkpoints/")
    args = parser.parse_args()
    trainer = lightning.Trainer(max_epochs=args.epochs, devices=args.devices, logger=False, num_sanity_val_steps=0)
    trainer.fit(Classifier(), Cifar(args.root, args.batch_size, args.download), ckpt_path=args.resume)
