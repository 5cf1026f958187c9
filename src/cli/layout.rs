//! `shardscope layout`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::{Value, json};

use super::output::layout_json;
use super::{Answer, Context, Outcome, parse};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::layout::{AxisRole, Framework, Mesh, Sharding, StageSplit, Stages, Syntax, Topology};
use crate::view::style::{FAINT, PLAIN, STRONG};
use crate::view::tensor::{self, Frame};
use crate::view::text::{Line, line, span, table};

const RANKS_SHOWN: usize = 32;
const PICTURE_HEIGHT: usize = 37;

#[derive(clap::Args)]
#[command(
    after_help = "Example: shardscope layout --shape=8,12 --mesh=dp=2,tp=2 --placements='S(0),S(1)'"
)]
pub struct Arguments {
    /// The tensor's size on each dim, as in 8,12
    #[arg(long, value_parser = parse::<Shape>)]
    shape: Shape,
    /// The mesh's axes, as in dp=2,tp=2
    #[arg(long, value_parser = parse::<Mesh>)]
    mesh: Mesh,
    #[command(flatten)]
    notation: Written,
    /// Whose rules cut uneven dims [default: the notation's own framework]
    #[arg(long, value_parser = framework_parser())]
    framework: Option<Framework>,
    /// How many layers the pipeline has
    #[arg(long)]
    layers: Option<usize>,
    /// Each layer's stage, in place of LiBai's own rule
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true)]
    stages: Option<Vec<i64>>,
    /// The layer on whose stage the tensor lives; -1 is the last
    #[arg(long, default_value_t = 0, allow_hyphen_values = true)]
    placement_idx: i64,
    /// A rank to pick out
    #[arg(long)]
    rank: Option<usize>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Written {
    /// OneFlow's notation, as in split_0,broadcast
    #[arg(long)]
    sbp: Option<String>,
    /// Paddle's notation, as in 0,-1
    #[arg(long, allow_hyphen_values = true)]
    dims_mapping: Option<String>,
    /// PyTorch's notation, as in 'S(0),R'
    #[arg(long)]
    placements: Option<String>,
    /// JAX's notation, as in "P(('y','x'), None)"
    #[arg(long)]
    spec: Option<String>,
}

#[derive(Clone)]
struct Shape(Vec<usize>);

impl std::str::FromStr for Shape {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self> {
        let sizes = text.trim_matches(['[', ']', '(', ')', ' ']).split_terminator(',');
        let sizes = sizes.map(|size| size.trim().parse::<i64>().ok()?.try_into().ok());
        sizes.collect::<Option<_>>().map(Self).ok_or_else(|| {
            Diagnostic::new(Code::BadArgument, "expected sizes of 0 or more, as in 8,12")
        })
    }
}

fn framework_parser() -> impl TypedValueParser<Value = Framework> {
    let named = |name: String| {
        Framework::NAMES.into_iter().find(|(known, _)| *known == name).unwrap_or_default().1
    };
    PossibleValuesParser::new(Framework::NAMES.map(|(name, _)| name)).map(named)
}

pub fn run(arguments: Arguments, context: &Context) -> Outcome {
    arguments.rank.map(|rank| arguments.mesh.check_rank(rank)).transpose()?;
    let mut answer = Answer { json: json!({"ranks": []}), ..Answer::default() };
    if let Some(sharding) = answer.problems.keep(resolve(&arguments)) {
        answer.problems.extend(sharding.faults());
        if context.format.json {
            answer.json = json(&sharding);
        } else {
            answer.text = text(&sharding, &arguments, context.format.width);
        }
    }
    Ok(answer)
}

fn resolve(arguments: &Arguments) -> Result<Sharding> {
    let Written { sbp, dims_mapping, placements, spec } = &arguments.notation;
    let mut given = Syntax::ALL.into_iter().zip([sbp, dims_mapping, placements, spec]);
    let notation = given.find_map(|(syntax, text)| Some(syntax.parse(text.as_ref()?)));
    let notation =
        notation.ok_or_else(|| Diagnostic::new(Code::BadArgument, "no layout is given"))??;
    let framework = arguments.framework.unwrap_or(notation.syntax().framework());
    let stages = Stages::new(
        arguments.mesh.size_of(AxisRole::Pipeline),
        arguments.layers,
        arguments.stages.as_deref(),
        StageSplit::Libai,
    )?;
    let submesh = Topology { framework, mesh: arguments.mesh.clone(), stages }
        .submesh(arguments.placement_idx)?;
    Sharding::resolve(&arguments.shape.0, submesh, &notation, framework)
}

fn text(sharding: &Sharding, Arguments { mesh, rank, .. }: &Arguments, width: usize) -> Vec<Line> {
    let title =
        format!("{} on {mesh}, under {}'s rules", words::dims(&sharding.shape), sharding.framework);
    let mut lines = vec![line(title, STRONG), Line::default()];
    lines.extend(tensor::sharding(sharding, Frame::printed(*rank, width, PICTURE_HEIGHT)));
    let row = |(position, rank): (usize, usize)| {
        let shard = sharding.shard_at(position);
        [
            rank.to_string(),
            mesh.describe_rank(rank),
            tensor::slice(&shard),
            words::dims(shard.shape()),
        ]
        .map(|cell| span(cell, PLAIN))
        .into()
    };
    let heading = ["rank", "at", "holds", "shape"].map(|title| span(title, FAINT)).into();
    lines.push(Line::default());
    lines.extend(table(
        [heading]
            .into_iter()
            .chain(sharding.submesh.ranks().enumerate().take(RANKS_SHOWN).map(row))
            .collect(),
    ));
    if sharding.grid().ranks() > RANKS_SHOWN {
        let more = words::thousands(sharding.grid().ranks() - RANKS_SHOWN);
        lines.push(line(
            format!("… and {more} more; --rank picks out one, and --json lists all"),
            FAINT,
        ));
    }
    lines
}

fn json(sharding: &Sharding) -> Value {
    let entry = |(position, rank)| {
        let shard = sharding.shard_at(position);
        let mut entry = json!({"rank": rank, "offset": shard.offset(), "shape": shard.shape()});
        if shard.ranges.iter().any(|ranges| ranges.len() > 1) {
            entry["ranges"] = shard
                .ranges
                .iter()
                .map(|dim| dim.iter().map(|r| json!([r.start, r.end])).collect::<Value>())
                .collect();
        }
        entry
    };
    let mut object =
        json!({"framework": sharding.framework.to_string(), "layout": layout_json(sharding)});
    object["ranks"] = sharding.submesh.ranks().enumerate().map(entry).collect();
    object
}
