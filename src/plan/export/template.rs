//! Joins the Python templates into one file.

use indexmap::{IndexMap, IndexSet};

use crate::diagnostic::words;

const PLAIN: &str = include_str!("../../../assets/python/plan_template.py");
pub const STYLES: &str = include_str!("../../../assets/python/plan_styles.py");
pub const EXPERTS: &str = include_str!("../../../assets/python/plan_experts.py");
pub const CONTEXT: &str = include_str!("../../../assets/python/plan_context.py");

/// What is before and after the constants that stand in for a plan's, if it has any.
fn around_constants(template: &str) -> (&str, &str) {
    let (before, rest) = template.split_once("# The plan.\n").unwrap_or((template, ""));
    (before, rest.split_once("# End of the plan.\n").map_or("", |(_, after)| after))
}

/// The parts of a template, between which it has an empty line.
struct Sections<'a> {
    docstring: &'a str,
    standard_imports: &'a str,
    other_imports: &'a str,
    code: &'a str,
}

fn sections(template: &str) -> Sections<'_> {
    let mut parts = template.splitn(4, "\n\n");
    let [docstring, standard_imports, other_imports, code] =
        std::array::from_fn(|_| parts.next().unwrap_or_default());
    Sections { docstring, standard_imports, other_imports, code }
}

/// Blocks of imports as one, with each name once.
fn merged_imports<'a>(blocks: impl Iterator<Item = &'a str>) -> String {
    let mut names_by_source = IndexMap::<_, IndexSet<_>>::new();
    for line in blocks.flat_map(str::lines) {
        // The templates import each other only so that each can be type-checked. Those
        // statements alone may span lines.
        if line.starts_with("from plan_") || line.starts_with([' ', ')']) {
            continue;
        }
        let statement = line.split("  #").next().unwrap_or(line);
        let (source, names) = statement.split_once(" import ").unwrap_or((statement, ""));
        names_by_source.entry(source).or_default().extend(names.split(", "));
    }
    let statements =
        names_by_source.iter().map(|(&source, names)| match source.starts_with("from ") {
            true => format!("{source} import {}", words::join(names, ", ")),
            false => source.to_owned(),
        });
    words::join(statements, "\n")
}

/// The plain template with the code of `additions`, and with `constants` for those of them all.
pub fn fill(additions: impl Iterator<Item = &'static str>, constants: &str) -> String {
    let additions: Vec<_> = additions.map(sections).collect();
    let plain = sections(PLAIN);
    let all = || [&plain].into_iter().chain(&additions);
    let standard = merged_imports(all().map(|it| it.standard_imports));
    let external = merged_imports(all().map(|it| it.other_imports));
    let (definitions, entry_point) = around_constants(plain.code);
    let mut python = format!("{}\n\n{standard}\n\n{external}\n\n{definitions}", plain.docstring);
    for addition in &additions {
        let (before, after) = around_constants(addition.code);
        python += [before, after].concat().trim();
        python += "\n\n\n";
    }
    python + constants + entry_point
}
