"""Fine-tunes Whisper with Hugging Face's Trainer. Usage: finetune.py RSPECIFIER OUTPUT-FOLDER [DEV-RSPECIFIER]"""

import sys

from transformers import Trainer, TrainingArguments, WhisperForConditionalGeneration, WhisperTokenizer

from kaldi_shar.torch import SampleDataset, pad_collate
from kaldi_shar.transforms import Gain, WhisperLogMel

corpus, output, *dev = sys.argv[1:]
model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
tokenizer = WhisperTokenizer.from_pretrained("openai/whisper-tiny", language="en", task="transcribe")


def inputs(sample):  # The model puts the first token back itself.
    return {"input_features": sample["features"].T, "labels": tokenizer(sample["text"]).input_ids[1:]}


def collate(samples):
    return {name: value for name, value in pad_collate(samples, -100).items() if not name.endswith("_lens")}


data = SampleDataset(corpus, ["recording", "text"], "global", transforms=[Gain(), WhisperLogMel()], map_fn=inputs)
steps = {"max_steps": 4, "per_device_train_batch_size": 2, "learning_rate": 1e-5, "logging_steps": 1}
arguments = TrainingArguments(output, **steps, accelerator_config={"dispatch_batches": False}, report_to="none")
trainer = Trainer(model, arguments, data_collator=collate, train_dataset=data, processing_class=tokenizer)
trainer.train()
for held_out in dev:
    samples = SampleDataset(held_out, ["recording", "text"], transforms=[WhisperLogMel()], map_fn=inputs)
    print("dev loss", trainer.evaluate(samples)["eval_loss"])
