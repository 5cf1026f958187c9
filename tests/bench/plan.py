#!/usr/bin/env python3
"""Time the verdict on Llama 3 405B's standard plan against PyTorch's forward pass on meta tensors.

    plan.py [--runs 15]

Needs a release build and torch.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from timing import HERE, PROGRAM, Panes, run

MODEL = {"model_type": "llama", "dtype": "bfloat16", "vocab_size": 128256, "num_hidden_layers": 126}
MODEL |= {"hidden_size": 16384, "intermediate_size": 53248}
MODEL |= {"num_attention_heads": 128, "num_key_value_heads": 8}
CONFIG = """
mesh = {{ names = {names}, shape = {shape} }}
model.path = "."
loader = {{ batch_size = 1, max_length = 2048 }}
parallel.plan = "standard"
"""


def write_config(folder, **axes):
    path = folder / ("-".join(axes) + ".toml")
    path.write_text(CONFIG.format(names=list(axes), shape=list(axes.values())))
    return path


def write_large(folder, name, model, config):
    (folder / name).mkdir()
    (folder / name / "config.json").write_text(json.dumps(model))
    (folder / name / "run.toml").write_text(config)
    return folder / name / "run.toml"


def with_entries(folder, layers):
    """A plan that names each projection of each layer."""
    styles = {f"self_attn.{name}_proj": "colwise" for name in "qkv"} | {
        "self_attn.o_proj": "rowwise"
    }
    styles |= {"mlp.gate_proj": "colwise", "mlp.up_proj": "colwise", "mlp.down_proj": "rowwise"}
    entries = [
        f'"model.layers.{n}.{key}" = "{style}"'
        for n in range(layers)
        for key, style in styles.items()
    ]
    config = "\n".join([CONFIG.format(names=["tp"], shape=[8]), "[plan]", *entries])
    return write_large(folder, f"layers-{layers}", MODEL | {"num_hidden_layers": layers}, config)


def with_experts(folder, experts, dp):
    config = CONFIG.format(names=["pp", "dp", "tp"], shape=[16, dp, 2])
    config += "parallel.ep = 64\nparallel.fsdp = true\n"
    model = {"model_type": "deepseek_v3", "dtype": "bfloat16", "n_routed_experts": experts}
    return write_large(folder, f"experts-{experts}", model, config)


def reload_seconds(program, config, runs):
    """From each save to the screen that has the new verdict."""
    sound, panes = config.read_text(), Panes(program, config)
    panes.seconds_until("no errors")
    times = []
    for _ in range(runs):
        for text, shown in (
            (sound + 'plan."**.k_proj" = "replicate"', "layout-mismatch"),
            (sound, "no errors"),
        ):
            time.sleep(0.2)
            times.append(panes.seconds_until(shown, lambda text=text: config.write_text(text)))
    panes.close()
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bin", type=Path, default=PROGRAM)
    parser.add_argument("--runs", type=int, default=15)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(MODEL))
        configs = [write_config(folder, tp=8), write_config(folder, pp=16, dp=128, tp=8)]
        configs += [with_entries(folder, 100), with_entries(folder, 1000)]
        configs += [with_experts(folder, 256, 64), with_experts(folder, 2048, 512)]
        peer = [sys.executable, HERE / "peer_dtensor.py", folder, 8, 1, 2048, "--plain"]
        warm = run([*peer, "--repeat", 4])[0]
        _, peer_seconds, peer_megabytes = sorted((run(peer) for _ in range(3)), key=lambda r: r[1])[
            1
        ]
        rounds = [
            [run([args.bin, "plan", config, "--json"]) for config in configs]
            for _ in range(args.runs)
        ]
        ours = rounds[0][0][0]
        counts = {kind: count for kind, count in ours["collectives"].items() if count}
        if (counts, ours["rank_params"][0]) != (warm["collectives"], warm["rank0_params"]):
            sys.exit(f"the answers differ: {counts} against {warm['collectives']}")
        small, large, shallow, deep, experts, more_experts = (
            statistics.median(r[index][1] for r in rounds) for index in range(len(configs))
        )
        experts_megabytes = max(r[4][2] for r in rounds)
        megabytes = max(r[0][2] for r in rounds)
        reload = reload_seconds(args.bin, configs[0], args.runs)
    warm_seconds = statistics.median(answer["wall_s"] for answer in warm["timing"]["answers"][1:])
    print(f"PyTorch, cold       {peer_seconds * 1e3:7.0f} ms  {peer_megabytes:4.0f} MB")
    print(f"shardscope, 8 ranks {small * 1e3:7.1f} ms  {megabytes:4.0f} MB", end="  ")
    print(
        f"{peer_seconds / small:.0f} times sooner, in {megabytes / peer_megabytes:.1%} of its size"
    )
    print(f"16,384 ranks        {large * 1e3:7.1f} ms  {large / small:.2f} times the time for 8")
    print(f"1,000 layers        {deep * 1e3:7.1f} ms  {deep / shallow:.1f} times the time for 100")
    print(f"DeepSeek V3         {experts * 1e3:7.1f} ms  {experts_megabytes:4.0f} MB", end="  ")
    print(
        f"{experts / small:.2f} times the time, {experts_megabytes / megabytes:.2f} times the size"
    )
    print(f"8 times its experts and ranks: {more_experts / experts:.2f} times the time")
    print(f"PyTorch, warm       {warm_seconds * 1e3:7.0f} ms")
    print(f"save to screen      {reload * 1e3:7.1f} ms  {warm_seconds / reload:.0f} times sooner")


if __name__ == "__main__":
    main()
