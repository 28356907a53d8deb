"""Fits a line with Lightning, with transformers' Trainer or with accelerate.

    torchrun --nproc-per-node 2 examples/frameworks.py lightning
    wiresum run -- python examples/frameworks.py trainer

Each function is a whole recipe, and needs only its own library. Trainer also needs accelerate.
"""

import argparse
import os
import tempfile

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.data import DataLoader

EPOCHS, BATCH, RATE = 10, 4, 0.1

Samples = list[dict[str, Tensor]]


class Line(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(2, 1)

    def forward(self, x: Tensor, y: Tensor) -> dict[str, Tensor]:
        return {"loss": nn.functional.mse_loss(self.layer(x).squeeze(-1), y)}


def with_lightning(model: Line, samples: Samples) -> None:
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    class Module(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch: dict[str, Tensor]) -> Tensor:
            return self.model(**batch)["loss"]

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), RATE)

    trainer = lightning.Trainer(
        strategy=DDPStrategy(process_group_backend="wiresum"),
        accelerator="cpu",
        devices=int(os.environ["LOCAL_WORLD_SIZE"]),
        num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
        max_epochs=EPOCHS,
        barebones=True,  # no logs and no checkpoints
    )
    trainer.fit(Module(), DataLoader(samples, BATCH))


def with_trainer(model: Line, samples: Samples) -> None:
    from transformers import Trainer, TrainingArguments

    dist.init_process_group("wiresum")  # before TrainingArguments, which would make one of gloo's
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            use_cpu=True,  # without this, each rank would train alone
            num_train_epochs=EPOCHS,
            per_device_train_batch_size=BATCH,
            optim="sgd",
            learning_rate=RATE,
            lr_scheduler_type="constant",
            disable_tqdm=True,
        )
        Trainer(model, arguments, train_dataset=samples).train()


def with_accelerate(model: Line, samples: Samples) -> None:
    from accelerate import Accelerator

    dist.init_process_group("wiresum")  # before Accelerator, which would make one of gloo's
    accelerator = Accelerator(cpu=True)  # without `cpu`, each rank would train alone
    model, optimizer, batches = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), RATE), DataLoader(samples, BATCH)
    )
    for _ in range(EPOCHS):
        for batch in batches:
            optimizer.zero_grad()
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()


RECIPES = {"lightning": with_lightning, "trainer": with_trainer, "accelerate": with_accelerate}


def main() -> None:
    parser = argparse.ArgumentParser(description="Fits y = 3a - 2b, on the backend wiresum.")
    parser.add_argument("library", choices=RECIPES)
    recipe = RECIPES[parser.parse_args().library]

    points = torch.randn(128, 2, generator=torch.Generator().manual_seed(0))
    model = Line()
    recipe(model, [{"x": x, "y": 3 * x[0] - 2 * x[1]} for x in points])

    calls = sum(dist.group.WORLD.stats()["algorithms"].values())
    print(f"weights {model.layer.weight[0].tolist()} after {calls} collectives", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
