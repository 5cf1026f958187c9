"""Expert parallel. `shardscope export` adds it to plan_template.py where needed."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from plan_styles import LocalWeights, ShardedWeights, summed, with_summed_gradient
from plan_template import (
    FSDP_AXES,
    MESH,
    PLAN,
    RESHARD_AFTER_FORWARD,
    precision_policy,
    replicate_plain_weights,
    wrap_forward,
)
from torch.distributed._functional_collectives import all_to_all_single_autograd
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor import parallel as tp

# The plan.
EXPERT_MESH: dict[str, int] = {}
EXPERT_MODULES: tuple[str, ...] = ()
SENDS_TOKENS: bool = True
# End of the plan.


def run_local_experts(forward: Callable[..., Any], rows: Any, experts: Any) -> Any:
    """Each row's unweighted output from the local expert whose number is beside it."""
    # Without a spare row, a rank that got no tokens would miss the backward pass's collectives.
    rows = torch.cat([rows, rows.new_zeros(1, rows.shape[1])])
    experts = torch.cat([experts, experts.new_zeros(1)])
    return forward(rows, experts[:, None], rows.new_ones(len(rows), 1))[:-1]


def weighted_sums(outputs: Any, routes: Any, scores: Any) -> Any:
    """For each token. `routes` has each output's index in the flattened `scores`."""
    count, per_token = scores.shape
    by_route = outputs.new_zeros(count * per_token, outputs.shape[1]).index_copy(0, routes, outputs)
    by_token = by_route.unflatten(0, (count, per_token))
    return (by_token * scores[..., None]).sum(1).to(outputs.dtype)


def mask_routes(
    ep: DeviceMesh, held: int, forward: Callable[..., Any], tokens: Any, choices: Any, scores: Any
) -> Any:
    """Every rank has all tokens, and runs the routes to the experts that it holds."""
    tokens, scores = (with_summed_gradient(it, ep) for it in (tokens, scores))
    experts = choices.flatten()
    routes = (experts // held == ep.get_local_rank()).nonzero().flatten()
    rows = tokens[routes // choices.shape[1]]
    outputs = run_local_experts(forward, rows, experts[routes] % held)
    return summed(weighted_sums(outputs, routes, scores), ep)


def send_tokens(
    ep: DeviceMesh, held: int, forward: Callable[..., Any], tokens: Any, choices: Any, scores: Any
) -> Any:
    """Sends each token to the ranks that hold its experts, and gets their outputs back."""
    group, routes = ep.get_group(), choices.flatten().argsort(stable=True)
    sent = torch.bincount(choices.flatten(), minlength=held * ep.size())
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent, group=group)
    sent_to, received_from = (it.view(-1, held).sum(1).tolist() for it in (sent, received))
    rows = tokens[routes // choices.shape[1]]
    rows = all_to_all_single_autograd(rows, received_from, sent_to, group)
    experts = torch.arange(held, device=sent.device).repeat(ep.size()).repeat_interleave(received)
    outputs = run_local_experts(forward, rows, experts)
    outputs = all_to_all_single_autograd(outputs, sent_to, received_from, group)
    return weighted_sums(outputs, routes, scores)


def share_tokens(peers: DeviceMesh, forward: Callable[..., Any], *inputs: torch.Tensor) -> Any:
    """tp ranks have the same tokens, so each sends a share, and the outputs are gathered."""
    wholes = (DTensor.from_local(it, peers, [Replicate()]) for it in inputs)
    share = forward(*(it.redistribute(placements=[Shard(0)]).to_local() for it in wholes))
    shape = inputs[0].shape
    outputs = DTensor.from_local(share, peers, [Shard(0)], shape=shape, stride=(shape[1], 1))
    return outputs.full_tensor()


def divide_gradients(
    module: torch.nn.Module, divisor: int, forward: Callable[..., Any], *inputs: Any
) -> Any:
    weight: Any
    for weight in module.parameters(recurse=False):
        # These are the local shards, which are made anew for each call.
        if weight.requires_grad and torch.is_grad_enabled():
            weight.register_hook(lambda gradient: gradient / divisor)
    return forward(*inputs)


def deal_out_experts(model: torch.nn.Module, mesh: DeviceMesh) -> None:
    """Regroups each stage's ranks as EXPERT_MESH, and gives each rank of `ep` some experts."""
    ranks = mesh.mesh.movedim(list(MESH).index("pp"), 0) if "pp" in MESH else mesh.mesh
    ranks = ranks.reshape(-1, *EXPERT_MESH.values())
    regrouped = DeviceMesh(mesh.device_type, ranks, mesh_dim_names=("pp", *EXPERT_MESH))
    ep, peers = regrouped["ep"], MESH.get("tp", 1)
    exchange = send_tokens if SENDS_TOKENS else mask_routes
    for path in EXPERT_MODULES:
        module: Any = model.get_submodule(path)
        held = module.num_experts = module.num_experts // ep.size()
        wrap_forward(module, functools.partial(exchange, ep, held))
        if SENDS_TOKENS and peers > 1:
            wrap_forward(module, functools.partial(share_tokens, mesh["tp"]))
        if ep.size() > peers:
            # An expert's gradient is a sum over the losses of its group, and must be their mean.
            wrap_forward(module, functools.partial(divide_gradients, module, ep.size() // peers))
        names = [name for name, _ in module.named_parameters(recurse=False)]
        tp.parallelize_module(module, ep, ShardedWeights(dict.fromkeys(names, Shard(0))))
        tp.parallelize_module(module, ep, LocalWeights())
        if FSDP_AXES:
            shard_experts(module, regrouped, held)
        else:
            replicas = regrouped.get_group("ep_replicate")
            for weight in module.parameters():
                weight.replica_groups = [replicas] if replicas.size() > 1 else []
    if not PLAN and not FSDP_AXES:
        replicate_plain_weights(model, ep)


def shard_experts(module: torch.nn.Module, regrouped: DeviceMesh, held: int) -> None:
    axes = ("ep_replicate", "ep_shard") if EXPERT_MESH["ep_replicate"] > 1 else ("ep_shard",)
    # Experts that are fewer than the ranks are sharded within.
    placement = Shard(1 if held < EXPERT_MESH["ep_shard"] else 0)
    fully_shard(
        module,
        mesh=regrouped[axes],
        # The router's scores keep their dtype.
        mp_policy=dataclasses.replace(precision_policy(module), cast_forward_inputs=False),
        reshard_after_forward=RESHARD_AFTER_FORWARD,
        shard_placement_fn=lambda _: placement,
    )


@torch.no_grad()
def clip_grad_norm_(parameters: Iterable[torch.Tensor], max_norm: float) -> torch.Tensor:
    """Use this one. PyTorch's raises, because the experts are on a mesh of their own."""
    by_mesh: dict[DeviceMesh, list[torch.Tensor]] = {}
    for weight in parameters:
        if isinstance(weight.grad, DTensor):
            by_mesh.setdefault(weight.grad.device_mesh, []).append(weight)
    gradients: list[Any] = [[weight.grad for weight in weights] for weights in by_mesh.values()]
    norms: list[Any] = [torch.nn.utils.get_total_norm(on_mesh) for on_mesh in gradients]
    total: torch.Tensor = torch.linalg.vector_norm(torch.stack([it.full_tensor() for it in norms]))
    for weights in by_mesh.values():
        torch.nn.utils.clip_grads_with_norm_(weights, max_norm, total)
    return total
