"""Lets PyTorch's context_parallel run on a CPU, by standing in for its CUDA attention kernel.

Only one rank's attention over one block of keys is computed here. The sharding, the passing of
keys, the merging of blocks and their backward pass are PyTorch's.
"""

import contextlib
from unittest import mock

import torch

KERNEL = "_scaled_dot_product_flash_attention"


def for_each_head(shared, query):
    return shared.repeat_interleave(query.shape[1] // shared.shape[1], 1)


def scores_of(query, key, is_causal, scale):
    scores = query @ for_each_head(key, query).mT * scale
    is_later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(is_later & is_causal, -torch.inf)


def forward(query, key, value, dropout_p=0.0, is_causal=False, debug=False, *, scale=None):
    scores = scores_of(query, key, is_causal, scale)
    output = scores.softmax(-1) @ for_each_head(value, query)
    lengths = query.shape[2], key.shape[2]
    seed, offset, debug_mask = torch.zeros(2), torch.zeros(()), torch.empty(0)
    return output, scores.logsumexp(-1), None, None, *lengths, seed, offset, debug_mask


def backward(grad, query, key, value, output, logsumexp, *rest, scale=None):
    is_causal = rest[5]
    shares = (scores_of(query, key, is_causal, scale) - logsumexp[..., None]).exp()
    of_shares = grad @ for_each_head(value, query).mT
    of_scores = shares * (of_shares - (grad * output).sum(-1, keepdim=True)) * scale
    of_key, of_value = (
        it.unflatten(1, (key.shape[1], -1)).sum(2)
        for it in (of_scores.mT @ query, shares.mT @ grad)
    )
    return of_scores @ for_each_head(key, query), of_key, of_value


def scaled_dot_product_attention(
    query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False
):
    assert attn_mask is None, "the flash kernel takes no mask"
    return getattr(torch.ops.aten, KERNEL)(query, key, value, dropout_p, is_causal, scale=scale)[0]


@contextlib.contextmanager
def flash_attention():
    stand_in = scaled_dot_product_attention
    with (
        torch.library._scoped_library("aten", "IMPL") as library,
        mock.patch.object(torch.nn.functional, stand_in.__name__, stand_in),
    ):
        library.impl(KERNEL, forward, "CPU")
        library.impl(f"{KERNEL}_backward", backward, "CPU")
        yield
