//! The commands in the walk-throughs print what the docs say that they print.

use super::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Runs each `$ shardscope` line of the page in turn. `...` stands for lines that are left out.
fn follow(page: &str) {
    let project = Project::new(&[]);
    std::os::unix::fs::symlink(format!("{ROOT}/demo_data"), project.path("demo_data")).unwrap();
    let page = std::fs::read_to_string(format!("{ROOT}/docs/{page}")).unwrap();
    let blocks = page.split("```console\n").skip(1).map(|block| block.split_once("```").unwrap().0);
    let sessions: Vec<_> = blocks.flat_map(|block| block.split("$ shardscope ").skip(1)).collect();
    assert!(sessions.len() > 1);
    for (line, shown) in sessions.into_iter().map(|session| session.split_once('\n').unwrap()) {
        let mut command = project.command_of(PROGRAM);
        let output = command.args(shlex::split(line).unwrap()).output().unwrap();
        let printed = words(&String::from_utf8(output.stdout).unwrap());
        assert!(output.status.code() < Some(2), "{line} cannot run");
        shown.split("...\n").map(words).fold(&printed[..], |rest, part| {
            rest.split_once(&part)
                .unwrap_or_else(|| panic!("{line} prints no\n{part}\nin\n{printed}"))
                .1
        });
    }
}

#[test]
fn check_a_dataset() {
    follow("check-a-dataset.md");
}

#[test]
fn debug_a_plan() {
    follow("debug-a-plan.md");
}
