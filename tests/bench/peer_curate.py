"""What `filter` and `score` do, as one would write it in Python. Prints one JSON object.

peer_curate.py filter ROWS OUT CACHE
peer_curate.py score ROWS MODEL
"""

import json
import sys
from pathlib import Path

BATCH = 8


def filter_rows(rows, out, cache):
    import datasets

    datasets.disable_progress_bars()
    data = datasets.load_dataset("json", data_files=rows, split="train", cache_dir=cache)
    kept = data.filter(
        lambda labels: [it == 1 for it in labels], input_columns="label", batched=True
    )
    kept.to_json(out, force_ascii=False)
    return {"kept": len(kept)}


def score_rows(rows, name):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    texts, losses = [json.loads(line)["text"] for line in Path(rows).read_text().splitlines()], []
    with torch.inference_mode():
        for start in range(0, len(texts), BATCH):
            batch = tokenizer(texts[start : start + BATCH], padding=True, return_tensors="pt")
            logits, mask = (
                model(**batch, use_cache=False).logits[:, :-1],
                batch.attention_mask[:, 1:],
            )
            each = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), batch.input_ids[:, 1:].flatten(), reduction="none"
            )
            losses += ((each.view_as(mask) * mask).sum(1) / mask.sum(1)).tolist()
    return {"losses": losses}


if __name__ == "__main__":
    print(json.dumps({"filter": filter_rows, "score": score_rows}[sys.argv[1]](*sys.argv[2:])))
