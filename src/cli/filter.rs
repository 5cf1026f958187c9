//! `shardscope filter`.

use std::cell::LazyCell;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use roaring::RoaringBitmap;
use serde_json::json;

use super::{Answer, Context, Outcome, parse, progress};
use crate::data::{Condition, Exclusion, Survey};
use crate::diagnostic::{Chosen, Code, Diagnostic, words};
use crate::formats;
use crate::view::style::{PLAIN, STRONG};
use crate::view::text::{clip, line, span, table};
use crate::workspace::Needs;

#[derive(clap::Args)]
pub struct Arguments {
    /// The config, another framework's job file, or a data file
    config: PathBuf,
    /// Drop the rows with these findings: codes, or `errors`, `warnings` or `notes`
    #[arg(long, value_name = "CODES", value_delimiter = ',', value_parser = parse::<Chosen>)]
    drop: Vec<Chosen>,
    /// Drop these rows, counting from 0, as in 3,8,20-29
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = super::range)]
    drop_rows: Vec<RangeInclusive<u32>>,
    /// Keep only the rows with this value; also !=, <, <=, >, >=, and : for contains
    #[arg(long = "where", value_name = "COLUMN=VALUE", value_parser = parse::<Condition>)]
    keep_where: Vec<Condition>,
    /// Drop the rows with this value
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = parse::<Condition>)]
    drop_where: Vec<Condition>,
    /// Save the rows that would be dropped, and not the others
    #[arg(long)]
    invert: bool,
    /// The task to take the rows of, where there are several
    #[arg(long)]
    task: Option<String>,
    /// The new file. With no ending, it gets the input's
    #[arg(long, value_name = "FILE")]
    save: PathBuf,
}

pub fn run(arguments: Arguments, context: &Context) -> Outcome {
    let Arguments { config, drop, drop_rows, keep_where, drop_where, invert, task, save } =
        arguments;
    formats::check_is_new(&save)?;
    let snapshot = context.load(config, Needs::Data)?;
    if task.is_none() && snapshot.tasks().len() > 1 {
        let names = words::either(snapshot.tasks().iter().map(|task| &task.config.name));
        let fault = Diagnostic::new(
            Code::BadArgument,
            "there are several tasks, and one is saved at a time",
        );
        return Err(fault.help(format!("pass --task with {names}")).into());
    } else if drop.contains(&Chosen::Code(Code::NotScored)) {
        let fault =
            Diagnostic::new(Code::BadArgument, "`filter` runs no model, so no row is `not-scored`");
        return Err(fault.help("pass the rows that `score` names to --drop-rows").into());
    }
    let task = super::task(&snapshot, task.as_deref())?;
    // With a tokenizer that is missing, every row would have a finding.
    if !drop.is_empty() && snapshot.lacks_tokenizer() {
        return Err(snapshot.problems.clone());
    }
    let all = task.file.len();
    let survey = LazyCell::new(|| progress::over_rows("checking", all, |it| Survey::run(task, it)));
    let exclusions = (drop_rows.first().map(|_| Exclusion::Rows(drop_rows.clone())).into_iter())
        .chain(keep_where.into_iter().map(Exclusion::Unless))
        .chain(drop_where.into_iter().map(Exclusion::Where))
        .chain(drop.into_iter().map(Exclusion::Finding));
    let (mut excluded, mut reasons) = (RoaringBitmap::new(), Vec::new());
    for exclusion in exclusions {
        let survey = matches!(exclusion, Exclusion::Finding(_)).then(|| survey.as_ref()).flatten();
        let rows = progress::over_rows("reading", all, |it| exclusion.rows(task, survey, it))?
            .unwrap_or_default();
        let count = words::count(rows.len() as usize, "row");
        reasons.push(vec![
            span(clip(&exclusion.arguments().join(" "), 60), PLAIN),
            span(format!("rules out {count}"), PLAIN),
        ]);
        excluded |= rows;
    }
    let kept = if invert { excluded } else { task.all_rows() - excluded };
    let count = kept.len() as usize;
    let saved = progress::over_rows("saving", count, |it| task.file.save(&kept, &save, it))?;
    let mut text = table(reasons);
    let (rows, dropped) = (words::count(count, "row"), words::thousands(all - count));
    text.push(line(format!("{rows} saved in {}, and {dropped} dropped", saved.display()), STRONG));
    let json = json!({"kept": count, "dropped": all - count, "file": saved.to_string_lossy()});
    Ok(Answer { text, json, problems: task.file.notes().collect() })
}
