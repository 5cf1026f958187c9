#!/usr/bin/env python3
"""Time `check` on 20,000 conversations against `apply_chat_template` with masks, on all cores.

    chat.py [--work DIR] [--runs 3]

Needs a release build and transformers.
"""

import itertools
import json
import multiprocessing
import os
import statistics
import sys
import time

from seek import prepare
from timing import run
from transformers import AutoTokenizer

MODEL, CONVERSATIONS = "HuggingFaceTB/SmolLM2-135M-Instruct", 20_000
MARKED = """{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\\n' }}
  {%- if message.role == 'assistant' %}
    {%- generation %}{{ message.content + '<|im_end|>\\n' }}{% endgeneration %}
  {%- else %}
    {{- message.content + '<|im_end|>\\n' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""
UNMARKED = MARKED.replace("endgeneration", "endif").replace("- generation", "- if true")
CONFIG = f"""
tokenizer = {{ path = "{MODEL}", chat_template = "chat.jinja" }}
loader = {{ max_length = 8192, shuffle = false, batch_size = 64 }}
task = [{{ path = "chats.jsonl", builder = "chat" }}]
"""
TOKENIZER = AutoTokenizer.from_pretrained(MODEL)


def write_conversations(corpus, path):
    """One to three exchanges each, of the corpus's texts."""
    with corpus.open() as rows, path.open("w") as out:
        texts = (json.loads(row)["text"] for row in rows)
        for number in range(CONVERSATIONS):
            roles = ["user", "assistant"] * (1 + number % 3)
            messages = [{"role": role, "content": next(texts)} for role in roles]
            out.write(json.dumps({"messages": messages}) + "\n")


def labels(line):
    built = TOKENIZER.apply_chat_template(
        json.loads(line)["messages"], chat_template=MARKED, return_assistant_tokens_mask=True
    )
    return built["input_ids"], built["assistant_masks"]


def count_trained(line):
    return sum(labels(line)[1])


def peer_seconds(lines):
    """Without the time to import transformers, load the tokenizer and start the workers."""
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        started = time.perf_counter()
        pool.map(count_trained, lines, chunksize=250)
        return time.perf_counter() - started


def assert_same_labels(program, config, lines):
    batch = run([program, "batch", config, "--json"])[0]["fields"]["labels"]["data"]
    for ours, (ids, mask) in zip(batch, map(labels, lines), strict=False):
        if [token for token in ours if token != -100] != list(itertools.compress(ids, mask)):
            sys.exit("the labels differ")


def main():
    args, corpus = prepare(__doc__, runs=3)
    path, config = args.work / "chats.jsonl", args.work / "chat.toml"
    write_conversations(corpus, path)
    config.write_text(CONFIG)
    lines = path.read_text().splitlines()
    peer = statistics.median(peer_seconds(lines) for _ in range(args.runs))
    print(f"apply_chat_template with masks: {peer:.2f} s")
    for name, template in [("with markers", MARKED), ("without markers", UNMARKED)]:
        (args.work / "chat.jinja").write_text(template)
        assert_same_labels(args.bin, config, lines)
        command = [args.bin, "check", config, "--json"]
        seconds = statistics.median(run(command)[1] for _ in range(args.runs))
        print(f"check, {name}: {seconds:.2f} s, {peer / seconds:.1f} times as fast")


if __name__ == "__main__":
    main()
