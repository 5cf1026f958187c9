//! `.json` files that are no list of rows. Each is named for what it is.

use super::bad_file;
use super::lines::is_comment;
use super::spans::Text;
use crate::diagnostic::{Code, Diagnostic, Location, Result};

/// What a file is, by keys that all stand near its start, and what to do instead.
const KNOWN: [(&[&str], &str, &str); 9] = [
    (&["shards", "raw_data"], "the index of a MosaicML dataset", "convert it to Parquet"),
    (&["zero_optimization"], "a DeepSpeed config", DESCRIBE_THE_JOB),
    (&["train_micro_batch_size_per_gpu"], "a DeepSpeed config", DESCRIBE_THE_JOB),
    (&["train_batch_size", "fp16"], "a DeepSpeed config", DESCRIBE_THE_JOB),
    (&["file_name", "columns"], "LLaMA-Factory's list of datasets", DESCRIBE_THE_JOB),
    (&["hf_hub_url"], "LLaMA-Factory's list of datasets", DESCRIBE_THE_JOB),
    (&["global_step", "log_history"], "a Trainer's state", NAME_THE_LOG),
    (&["peft_type"], "a PEFT adapter's config", DESCRIBE_THE_JOB),
    (&["distributed_type", "num_processes"], "an accelerate config", DESCRIBE_THE_JOB),
];
const DESCRIBE_THE_JOB: &str = "open the job's own YAML file, or a .toml config";
const NAME_THE_LOG: &str = "to chart its loss, open the job's own file with --set job.log=FILE";

/// For a file that does not start with an array, and would else be read as JSON Lines.
pub fn refuse(text: &Text) -> Result<()> {
    let head = text.head();
    let head = String::from_utf8_lossy(&head);
    let mut lines = head.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty());
    let Some((first, number)) = lines.next() else { return Ok(()) };
    let spans_lines = first == "{" || (first.starts_with('{') && first.ends_with(['[', '{', ',']));
    let is_one_object = spans_lines || lines.clone().next().is_none();
    let has_key = |key: &&str| head.contains(&format!("\"{key}\""));
    if let Some((_, what, help)) =
        KNOWN.iter().find(|(keys, ..)| is_one_object && keys.iter().all(has_key))
    {
        let message = format!("{} is {what}, and holds no rows", text.path().display());
        return Err(Diagnostic::new(Code::Unsupported, message).help(*help));
    }
    if text.path().ends_with("dataset_info.json") && is_one_object {
        let message = format!("{} describes datasets, and holds no rows", text.path().display());
        return Err(Diagnostic::new(Code::Unsupported, message).help(DESCRIBE_THE_JOB));
    }
    let fault = |reason, help| {
        let at = Location::line(text.path(), number);
        Err(Diagnostic { location: None, ..bad_file(text.path(), reason) }.at(&at).help(help))
    };
    if is_comment(first) && lines.any(|(line, _)| line.starts_with('[')) {
        fault("it starts with a comment, which JSON does not allow", "take the comment out")
    } else if spans_lines {
        let help = "put each object on one line with `jq -c .`, or take rows out with `jq .KEY`";
        fault("it is one JSON object, or several that span lines, and no array of rows", help)
    } else {
        Ok(())
    }
}
