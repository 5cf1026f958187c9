//! `shardscope run`.

use std::path::PathBuf;
use std::time::Instant;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::batch::CursorArguments;
use super::{Answer, Context, Outcome};
use crate::diagnostic::{Code, Diagnostic, Problems, Result, words};
use crate::exec::{self, Divergence, Extent, Run, Statistics, Vantage};
use crate::layout::AxisRole;
use crate::plan::{Plan, ValueId};
use crate::view::style::{BAD, GOOD, PLAIN};
use crate::view::text::{Line, pair};
use crate::view::{self, values};
use crate::workspace::{Needs, Prepared, Request, Snapshot};

#[derive(clap::Args)]
pub struct Arguments {
    /// The config file, or a model's folder, file or hub name
    config: PathBuf,
    /// A JSON file of {input name: nested lists}, in place of the batch
    #[arg(long, value_name = "FILE")]
    inputs: Option<PathBuf>,
    /// A module or an expr whose output to report too
    #[arg(long, value_name = "MODULE")]
    watch: Vec<String>,
    #[command(flatten)]
    cursor: CursorArguments,
    /// Run the backward pass too, and compare every gradient
    #[arg(long)]
    backward: bool,
    /// Run only the first N layers
    #[arg(long, value_name = "N")]
    layers: Option<usize>,
    /// Run a narrow copy with the same head counts, on random weights
    #[arg(long)]
    shrink: bool,
    /// Write the watched outputs, or else the model's, to a new .safetensors or .npy file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Run it this many more times, to time it with the weights loaded
    #[arg(long, value_name = "N", default_value_t = 0)]
    repeat: usize,
}

pub fn run(arguments: Arguments, context: &Context) -> Outcome {
    let settings = [
        arguments.layers.map(|count| format!("run.layers={count}")),
        arguments.shrink.then(|| "run.shrink=true".to_owned()),
    ];
    let settings =
        settings.into_iter().flatten().map(|text| text.parse()).collect::<Result<Vec<_>>>()?;
    let context = Context { overrides: [&context.overrides[..], &settings].concat(), ..*context };
    let needs = if arguments.inputs.is_some() { Needs::Plan } else { Needs::Both };
    let snapshot = context.load_model(arguments.config.clone(), needs, false)?;
    let mut answer = Answer { problems: snapshot.problems.clone(), ..Answer::default() };
    match report(&snapshot, &arguments, context.format.width, &mut answer) {
        Ok(()) => Ok(answer),
        Err(error) => Err([error].into_iter().chain(answer.problems).collect()),
    }
}

fn watched(plan: &Plan, name: &str) -> Result<ValueId> {
    plan.output_of(name).ok_or_else(|| {
        let nearest =
            words::nearest(name, plan.graph.exprs().take(4000).map(|(_, expr)| expr.name.as_str()));
        Diagnostic::new(Code::BadArgument, format!("there is no module `{name}` to watch")).help(
            nearest.map_or("`shardscope trace` lists them".to_owned(), |name| {
                format!("did you mean `{name}`?")
            }),
        )
    })
}

fn report(
    snapshot: &Snapshot,
    arguments: &Arguments,
    width: usize,
    answer: &mut Answer,
) -> Result<()> {
    let extent = if arguments.backward { Extent::Step } else { Extent::Forward };
    let request =
        Request { cursor: arguments.cursor.cursor(), inputs: arguments.inputs.as_deref(), extent };
    let Prepared { passes, notes, .. } = snapshot.prepare(&request)?;
    answer.problems.extend(notes);
    let names = arguments.watch.iter().map(String::as_str).chain([""]);
    let watches = names
        .map(|name| Ok((name, watched(&passes[0].plan, name)?)))
        .collect::<Result<IndexMap<_, _>>>()?;
    let timed = || {
        let (mut run, started) = (Run::new(passes.clone(), extent, 0), Instant::now());
        run.pinned.extend(watches.values());
        let outcome = run.finish();
        (run, outcome, started.elapsed().as_secs_f64())
    };
    let (run, outcome, seconds) = timed();
    let has_failed = answer.problems.keep(outcome).is_none();
    describe(snapshot, &run, &watches, arguments, width, answer)?;
    let (gradients, ranks) = (run.weight_gradients()?, snapshot.plan.topology.mesh.ranks());
    if arguments.backward {
        let name = |weight| run.plan().graph.producer(weight).name.as_str();
        let statistics = |it: &exec::WeightGradient| {
            let whole = run
                .get(it.value, request.cursor.rank, Vantage::Unsharded)
                .map_err(|reason| Diagnostic::new(Code::OpFailed, reason))?;
            Ok((name(it.weight), statistics_json(&Statistics::of(&whole)?)))
        };
        answer.json["gradients"] = gradients.iter().map(statistics).collect::<Result<Value>>()?;
        answer.json["wrong_gradients"] = gradients
            .iter()
            .filter(|it| !it.wrong_on.is_empty())
            .map(|it| name(it.weight))
            .collect();
        let (verdict, style) = view::run::gradients_verdict(&gradients, ranks);
        let verdict = if has_failed {
            pair("gradients", "not judged, since the run stopped", BAD, width)
        } else {
            pair("gradients", verdict, style, width)
        };
        answer.text.splice(0..0, verdict);
    }
    let of_pass = |is_forward| {
        let found = run
            .divergence
            .as_ref()
            .filter(|it| (it.step.0 < run.plan().flow.forward_len) == is_forward);
        found.map(|found| divergence_json(found, run.plan())).into()
    };
    answer.json["divergence"] = of_pass(true);
    if arguments.backward {
        answer.json["gradient_divergence"] = of_pass(false);
    }
    let verdict = match &run.divergence {
        Some(found) => Some((
            format!(
                "departs from the unsharded run at {}",
                run.plan().step_name(run.plan().flow.step(found.step))
            ),
            BAD,
        )),
        None if has_failed => None,
        None if ranks == 1 => Some(("nothing to compare, on one rank".to_owned(), PLAIN)),
        None => {
            let ranks = words::count(
                run.ranks_of_stage(0).len()
                    * snapshot.plan.topology.mesh.size_of(AxisRole::Pipeline),
                "rank",
            );
            Some((
                format!(
                    "equals the unsharded run on {ranks}, to within {}",
                    words::number(run.rounding)
                ),
                GOOD,
            ))
        }
    };
    answer.text.splice(
        0..0,
        verdict.into_iter().flat_map(|(verdict, style)| pair("sharded run", verdict, style, width)),
    );
    answer.json["rounding"] = run.rounding.into();
    answer.problems = run
        .findings(&gradients)
        .into_iter()
        .chain(std::mem::take(&mut answer.problems))
        .collect::<Problems>();
    drop(run);
    answer.json["seconds"] =
        [seconds].into_iter().chain((0..arguments.repeat).map(|_| timed().2)).collect();
    Ok(())
}

fn divergence_json(found: &Divergence, plan: &Plan) -> Value {
    let (expr, difference) = (plan.flow.step(found.step).expr, found.difference());
    json!({
        "module": plan.graph.module_path(expr),
        "expr": plan.graph.expr(expr).name,
        "kind": found.kind_name(),
        "ranks": found.ranks,
        "largest": difference.map(|difference| difference.largest),
        "relative": difference.map(|difference| difference.relative),
    })
}

fn statistics_json(statistics: &Statistics) -> Value {
    json!({
        "shape": statistics.shape,
        "mean": statistics.mean(),
        "absmax": statistics.absmax(),
        "first": statistics.first,
        "last": statistics.last,
        "nans": statistics.nans,
        "infinities": statistics.infinities,
    })
}

/// The outputs and the loss of the unsharded run.
fn describe(
    snapshot: &Snapshot,
    run: &Run,
    watches: &IndexMap<&str, ValueId>,
    arguments: &Arguments,
    width: usize,
    answer: &mut Answer,
) -> Result<()> {
    let rank = arguments.cursor.cursor().rank;
    let pass = &run.passes[run.locate(rank).map_or(0, |(index, _)| index)];
    let device = if pass.device.is_cpu() {
        "cpu".to_owned()
    } else {
        snapshot.choose_device().device.to_string()
    };
    let is_random = pass.weights.checkpoint().is_none();
    let graph = &pass.plan.graph;
    let shape =
        |pass: &exec::Pass| Some(words::dims(pass.inputs.get(graph.inputs().next()?.0)?.dims()));
    let shapes = Some(words::join(run.passes.iter().filter_map(|pass| shape(pass)), ", "))
        .filter(|shapes| !shapes.is_empty());
    let weights = if is_random { "random weights" } else { "its own weights" };
    let on = shapes.map(|shapes| format!(" on {shapes}")).unwrap_or_default();
    let ran = format!("{}{on}, with {weights}, in f32 on {device}", graph.class_name());
    answer.text.extend(pair("model", ran, PLAIN, width));
    answer.json = json!({
        "device": device,
        "random_weights": is_random,
        "outputs": {},
        "loss": null,
        "sharded_loss": run.sharded_loss(rank),
        "token_losses": null,
    });
    let tensors: Vec<_> = watches
        .iter()
        .filter_map(|(&name, &value)| Some((name, run.get(value, rank, Vantage::Unsharded).ok()?)))
        .collect();
    for (name, tensor) in &tensors {
        let statistics = Statistics::of(tensor)?;
        let (label, text) = if name.is_empty() {
            ("output", String::new())
        } else {
            ("watch", format!("{name}  "))
        };
        answer.text.extend(pair(label, text + &values::summary(&statistics), PLAIN, width));
        answer.json["outputs"][name] = statistics_json(&statistics);
        if name.is_empty() && statistics.nans + statistics.infinities > 0 {
            let finding =
                Diagnostic::new(Code::NonFinite, "the model's output has NaNs or infinities");
            answer
                .problems
                .push(finding.help("in the Graph pane, `c` runs to the first expr that has one"));
        }
    }
    let routings = run.routings()?;
    let block = |routing: &exec::Routing| routing.block.map_or("", |call| graph.module_path(call));
    answer.json["experts"] =
        routings.iter().map(|routing| (block(routing), json!(routing.tokens))).collect();
    if !routings.is_empty() {
        answer.text.extend(pair("experts", view::costs::balance(&routings), PLAIN, width));
    }
    if let Some(losses) = run.losses().and_then(|losses| answer.problems.keep(losses)) {
        answer.text.extend(pair("loss", view::run::losses(run, losses.mean(), rank), PLAIN, width));
        answer.text.push(Line::default());
        let replica = pass.plan.topology.mesh.coord_on(rank, AxisRole::Data);
        answer.text.extend(
            values::token_losses(&losses, (replica, 0), snapshot.tokenizer(), width)
                .into_iter()
                .take(13),
        );
        answer.json["loss"] = losses.mean().into();
        answer.json["choice_scores"] = json!(losses.choice_scores(replica));
        answer.json["token_losses"] = losses
            .rows
            .iter()
            .map(|row| row.iter().map(|(_, loss)| *loss).collect::<Value>())
            .collect();
    }
    let Some(path) = &arguments.save else { return Ok(()) };
    let wanted =
        tensors.into_iter().filter(|(name, _)| name.is_empty() == arguments.watch.is_empty());
    exec::save(
        path,
        wanted
            .map(|(name, tensor)| {
                (if name.is_empty() { "output" } else { name }.to_owned(), tensor)
            })
            .collect(),
    )
}
