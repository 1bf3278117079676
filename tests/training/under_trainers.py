"""One of two ranks. It trains for two epochs in several ways, and writes down the samples of each step."""

import json
import os
import sys
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from kaldi_shar import KaldiSharError
from kaldi_shar.torch import DurationBatches, SampleDataset, pad_collate

TRAINER, SET = sys.argv[1:]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.steps = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, number, **_):
        self.steps.append(number.tolist())
        return {"loss": (self.weight * number).mean()}


def numbered(sample):
    return {"number": int(sample["__key__"][1:])}


def samples(shuffle="global", **options):
    return SampleDataset(SET, shuffle=shuffle, map_fn=numbered, **options)


def loader_of(dataset, loader_class=DataLoader, **options):
    return loader_class(dataset, None if isinstance(dataset, DurationBatches) else 4, collate_fn=pad_collate, **options)


def loaders():
    workers = {"num_workers": 2, "multiprocessing_context": "fork"}
    yield "samples", loader_of(samples())
    yield "workers", loader_of(samples(True), **workers)
    yield "persistent", loader_of(samples(), persistent_workers=True, **workers)
    yield "batches", loader_of(DurationBatches(samples(), 12), **workers)


def refusal(function, *arguments):
    try:
        function(*arguments)
    except KaldiSharError as error:
        return str(error)


def looped(loader, wrap):
    model, epochs = Model(), []
    wrapped = wrap(model)
    for _ in range(2):
        for batch in loader:
            wrapped(**batch)["loss"].backward()
        epochs.append(model.steps)
        model.steps = []
    return epochs


def ddp():
    del os.environ["RANK"], os.environ["WORLD_SIZE"]
    spawned = loader_of(samples(), num_workers=1, multiprocessing_context="spawn")
    for name, loader in *loaders(), ("spawned", spawned):
        yield name, looped(loader, torch.nn.parallel.DistributedDataParallel)
    loader = loader_of(DurationBatches(samples(), 12), StatefulDataLoader, num_workers=2)
    yield "stopped", [batch["number"].tolist() for batch in islice(loader, 3)]
    torch.save(loader.state_dict(), f"state{torch.distributed.get_rank()}.pt")


def accelerate():
    from accelerate import Accelerator, DataLoaderConfiguration

    def read(accelerator, dataset):
        return list(accelerator.prepare(loader_of(dataset)))

    for dispatches in None, False:
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatches))
        for name, loader in loaders():
            prepared = loader if name == "batches" else accelerator.prepare(loader)
            yield f"{name}, {dispatches}", looped(prepared, accelerator.prepare)
        yield f"refused batches, {dispatches}", refusal(read, accelerator, DurationBatches(samples(), 12))
    whole = DataLoader(DurationBatches(samples(), 12, max_samples=1), 1, collate_fn=lambda one: pad_collate(one[0]))
    yield "dealt batches", looped(accelerator.prepare(whole), accelerator.prepare)
    for _ in accelerator.prepare(DataLoader([0, 1])):
        yield "unclear", refusal(iter, samples())
    stateful = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True))
    yield "refused states", refusal(read, stateful, samples())
    yield "refused rank", refusal(read, accelerator, samples(rank=accelerator.process_index, world_size=2))


def hugging_face():
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class OwnLoader(Trainer):
        def get_train_dataloader(self):
            return loader_of(self.train_dataset)

    class Epochs(TrainerCallback):
        def on_epoch_end(self, *_, model, **__):
            self.steps = [*getattr(self, "steps", []), model.steps]
            model.steps = []

    def trained(dataset, trainer_class=Trainer, checkpoint=None, **options):
        quiet = {"report_to": [], "disable_tqdm": True, "logging_strategy": "no", "use_cpu": True, "save_steps": 1000}
        arguments = {"num_train_epochs": 2, "per_device_train_batch_size": 4, "ddp_backend": "gloo", **quiet, **options}
        trainer = trainer_class(Model(), TrainingArguments("out", **arguments), train_dataset=dataset)
        trainer.add_callback(epochs := Epochs())
        trainer.train(checkpoint)
        return epochs.steps

    yield "samples", trained(samples(), save_steps=11)
    yield "resumed samples", trained(samples(), checkpoint="out/checkpoint-11")
    yield "workers", trained(samples(True), dataloader_num_workers=2)
    yield "persistent", trained(samples(), dataloader_num_workers=2, dataloader_persistent_workers=True)
    yield "each reads", trained(samples(), accelerator_config={"dispatch_batches": False})
    yield "batches", trained(DurationBatches(samples(), 12), OwnLoader, save_steps=8)
    yield "resumed batches", trained(DurationBatches(samples(), 12), OwnLoader, "out/checkpoint-8")
    yield "refused batches", refusal(trained, DurationBatches(samples(), 12))


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.epochs = Model(), []

        def training_step(self, batch, _):
            return self.model(**batch)

        def on_train_epoch_end(self):
            self.epochs.append(self.model.steps)
            self.model.steps = []

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fitted(loader, checkpoint=None, saves=None, **options):
        saving = [
            lightning.pytorch.callbacks.ModelCheckpoint("out", "last", enable_version_counter=False, **saves or {})
        ]
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", callbacks=saving, **quiet, **options)
        trainer.fit(module := Module(), loader, ckpt_path=checkpoint)
        return module.epochs

    for name, loader in loaders():
        yield name, fitted(loader, max_epochs=2)
    fitted(loader_of(samples()), max_epochs=1)
    yield "resumed at an epoch", fitted(loader_of(samples(), num_workers=2), "out/last.ckpt", max_epochs=2)
    stateful = partial(loader_of, loader_class=StatefulDataLoader, num_workers=2)
    fitted(stateful(samples()), saves={"every_n_train_steps": 11}, max_epochs=2)
    yield "resumed samples", fitted(stateful(samples()), "out/last.ckpt", max_epochs=2)
    fitted(stateful(samples()), max_epochs=1)
    yield "resumed at an epoch, stateful", fitted(stateful(samples()), "out/last.ckpt", max_epochs=2)
    fitted(stateful(samples(True)), saves={"every_n_train_steps": 11}, max_epochs=2)
    yield "resumed workers", fitted(stateful(samples(True)), "out/last.ckpt", max_epochs=2)


if __name__ == "__main__":
    # A file brings the ranks together, since torch's own server would listen on every address.
    place = {"rank": int(os.environ["RANK"]), "world_size": 2}
    torch.distributed.init_process_group("gloo", Path("store").resolve().as_uri(), **place)
    found = dict(globals()[TRAINER]())
    Path(f"rank{place['rank']}.json").write_text(json.dumps(found))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
