//! How tokens find their experts, and come back from them.

use candle_core::{D, DType as Stored, Tensor};

use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op, Saved};
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::rule::FactorKind::{Free, Reduced, Whole};
use crate::graph::rule::{Dim, Linearity, OpKind, Rule, bad_operands};
use crate::layout::Reduce;

pub const OPS: &[Op] = &[
    // The numbers of each token's `k` best experts, the best first. `bias` counts only for the
    // choice. With `groups`, they come from the `kept_groups` whose best two score highest.
    Op {
        name: "top_experts",
        parameters: &["input", "k", "bias", "groups", "kept_groups"],
        rule: choice_rule,
        run: choose,
        gradient: Gradient::ZERO,
    },
    // The values at `index`, along the last dim.
    Op {
        name: "take_scores",
        parameters: &["input", "index"],
        rule: |call| {
            let ((scores, last), (index, _)) =
                (call.with_last_dim("input")?, call.with_last_dim("index")?);
            let mut rule = Rule::default();
            let dims = rule.free_except(&scores.fact.shape, &[last], Whole);
            let taken = ending_in(
                &dims[..last],
                rule.dim(index.fact.shape[index.fact.shape.len() - 1], Whole),
            );
            rule.takes(&scores, &dims, Linearity::Scales)?;
            rule.takes(&call.indices("index")?, &taken, Linearity::None)?;
            Ok(rule.gives(scores.fact.dtype, &taken))
        },
        run: |k| Ok(vec![k.shard("input")?.contiguous()?.gather(&index(k)?, D::Minus1)?]),
        gradient: Gradient::each(|k, gradient, _| {
            let zeros = k.shard("input")?.zeros_like()?;
            Ok(zeros.scatter_add(&index(k)?, &gradient.contiguous()?, D::Minus1)?)
        }),
    },
    // A copy of each token for each of its experts.
    Op {
        name: "dispatch",
        parameters: &["input", "index"],
        rule: |call| {
            let ((tokens, last), (index, slots)) =
                (call.with_last_dim("input")?, call.with_last_dim("index")?);
            let mut rule = Rule::default();
            let dims = rule.free(&tokens.fact.shape);
            let copies = ending_in(&dims[..last], rule.dim(index.fact.shape[slots], Whole));
            rule.takes(&tokens, &dims, Linearity::Scales)?;
            rule.takes(&index, &copies, Linearity::None)?;
            Ok(rule.gives(tokens.fact.dtype, &ending_in(&copies, dims[last].clone())))
        },
        run: |k| {
            let tokens = k.shard("input")?;
            let shape = [k.shard("index")?.dims(), &[tokens.dim(D::Minus1)?]].concat();
            Ok(vec![tokens.unsqueeze(tokens.rank() - 1)?.broadcast_as(shape)?.contiguous()?])
        },
        gradient: Gradient::each(|_, gradient, _| Ok(gradient.sum(D::Minus2)?))
            .saving(&[Saved::Operand(1)]),
    },
    // The weighted sum of what a token's experts have made of it.
    Op {
        name: "combine",
        parameters: &["input", "weights"],
        rule: |call| {
            let ((outputs, last), (weights, slots)) =
                (call.with_last_dim("input")?, call.with_last_dim("weights")?);
            let mut rule = Rule::default();
            let copies = rule.free_except(&weights.fact.shape, &[slots], Reduced(Reduce::Sum));
            let width = rule.dim(outputs.fact.shape[last], Free);
            rule.takes(&outputs, &ending_in(&copies, width.clone()), Linearity::Scales)?;
            rule.takes(&weights, &copies, Linearity::Scales)?;
            Ok(rule.gives(outputs.fact.dtype, &ending_in(&copies[..slots], width)))
        },
        run: |k| Ok(vec![k.shard("input")?.broadcast_mul(&weights(k)?)?.sum(D::Minus2)?]),
        gradient: Gradient::each(|k, gradient, of| {
            let gradient = gradient.unsqueeze(gradient.rank() - 1)?;
            Ok(match of {
                "input" => gradient.broadcast_mul(&weights(k)?)?,
                _ => gradient.broadcast_mul(k.shard("input")?)?.sum(D::Minus1)?,
            })
        }),
    },
];

pub fn ending_in(leading: &[Dim], last: Dim) -> Vec<Dim> {
    [leading, &[last]].concat()
}

fn index(k: &Kernel) -> Outcome<Tensor> {
    Ok(k.value("index", Stored::I64)?.contiguous()?)
}

fn weights(k: &Kernel) -> Outcome<Tensor> {
    Ok(k.shard("weights")?.unsqueeze(D::Minus1)?)
}

/// How many groups there are, and how many of them a token may use.
fn groups(call: &Call) -> Result<[usize; 2]> {
    let size = |name| call.get(name).map_or(Ok(1), |_| call.size(name));
    Ok([size("groups")?, size("kept_groups")?])
}

fn choice_rule(call: &Call) -> Result<Rule> {
    let ((scores, last), mut rule) = (call.with_last_dim("input")?, Rule::of(OpKind::Routing));
    let (experts, count, [groups, kept]) =
        (scores.fact.shape[last], call.size("k")?, groups(call)?);
    if !experts.is_multiple_of(groups) || kept > groups || count > experts / groups * kept {
        return Err(bad_operands(format!(
            "{count} of {experts} experts cannot be chosen from {kept} of {groups} groups"
        )));
    }
    let dims = rule.free_except(&scores.fact.shape, &[last], Whole);
    rule.takes(&scores, &dims, Linearity::None)?;
    if let Some(bias) = call.optional_tensor("bias")? {
        rule.takes(&bias, &dims[last..], Linearity::None)?;
    }
    let chosen = ending_in(&dims[..last], rule.dim(count, Whole));
    Ok(rule.gives(DType::I64, &chosen))
}

fn best(count: usize, among: impl Iterator<Item = usize>, scores: &[f32]) -> Vec<usize> {
    let mut ranked: Vec<_> = among.collect();
    ranked.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    ranked.truncate(count);
    ranked
}

fn choose(k: &Kernel) -> Computed {
    let (mut scores, count, [groups, kept]) =
        (k.value("input", Stored::F32)?, k.size("k")?, groups(k)?);
    if let Some(bias) = k.optional("bias") {
        scores = scores.broadcast_add(bias)?;
    }
    let (experts, mut chosen) = (scores.dim(D::Minus1)?, Vec::new());
    let members = |group: usize| group * (experts / groups)..(group + 1) * (experts / groups);
    for token in scores.flatten_all()?.to_vec1::<f32>()?.chunks(experts) {
        let of_group = |group| best(2, members(group), token).iter().map(|&it| token[it]).sum();
        let open = best(kept, 0..groups, &(0..groups).map(of_group).collect::<Vec<_>>());
        chosen.extend(
            best(count, open.into_iter().flat_map(members), token).iter().map(|&it| it as i64),
        );
    }
    let shape = [&scores.dims()[..scores.rank() - 1], &[count]].concat();
    Ok(vec![Tensor::new(chosen, k.site.device)?.reshape(shape)?])
}
