#!/usr/bin/env python3
"""One batch, by the fastest way that TRL or megatron-core has to it.

peer_trainers.py trl JOB.yaml STEP
peer_trainers.py megatron PREFIX STEP SAMPLES LENGTH
"""

import contextlib
import json
import os
import resource
import sys
import tempfile
import time
from types import SimpleNamespace

STARTED = time.perf_counter()


def now():
    return time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def trl(job_file, step):
    import datasets
    import yaml
    from accelerate import skip_first_batches
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    imported = now()
    with open(job_file) as file:
        job = yaml.safe_load(file)
    name, source = job.pop("model_name_or_path"), job.pop("datasets")[0]
    # The loader has no use for the model, so a tiny one stands in for it.
    config = AutoConfig.from_pretrained(name, num_hidden_layers=1, hidden_size=9)
    trainer = SFTTrainer(
        model=AutoModelForCausalLM.from_config(config),
        args=SFTConfig(use_cpu=True, bf16=False, report_to=[], **job),
        train_dataset=datasets.load_dataset(**source, cache_dir="arrow")["train"],
        processing_class=AutoTokenizer.from_pretrained(name),
    )
    batch = next(iter(skip_first_batches(trainer.get_train_dataloader(), int(step))))
    return imported, batch["input_ids"].tolist()


def megatron(prefix, step, samples, length):
    import torch

    # megatron-core 0.16 names a compiler at import that torch 2.16 no longer has.
    torch.jit.script = lambda function: function
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig

    imported = now()
    config = GPTDatasetConfig(
        random_seed=1234,
        sequence_length=int(length),
        blend=([prefix], None),
        split="100,0,0",
        tokenizer=SimpleNamespace(eod=49_999, pad=-1, vocab_size=50_000, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        # A new folder, so that the indices are built and not found.
        path_to_cache=(cache := tempfile.TemporaryDirectory(dir=".")).name,
    )
    builder = BlendedMegatronDatasetBuilder(GPTDataset, [int(samples), 0, 0], lambda: True, config)
    with cache:
        data = builder.build()[0]
        return imported, [data[8 * int(step) + slot]["tokens"].tolist() for slot in range(8)]


with contextlib.redirect_stdout(sys.stderr):
    (imported_at, imported_size), tokens = {"trl": trl, "megatron": megatron}[sys.argv[1]](
        *sys.argv[2:]
    )
ended_at, size = now()
report = {"seconds": ended_at - STARTED, "after_imports": ended_at - imported_at}
print(json.dumps(report | {"added_megabytes": size - imported_size, "tokens": tokens}), flush=True)
# Python's slow exit is no part of reaching the batch.
os._exit(0)
