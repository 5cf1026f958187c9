//! The program among other programs: pipes and completions.

use std::process::Stdio;

use super::*;

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let project = Project::new(&[("t.jsonl", &"{\"a\": 1}\n".repeat(100))]);
    let trace = format!("trace {DEMO_MODEL}");
    for line in ["rows t.jsonl", "rows t.jsonl --json", &trace, "completions zsh", "--help", ""] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = project.command(line);
        let output = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{line}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let project = Project::new(&[]);
    project.write("script", project.text("completions bash"));
    for (typed, completed) in [("ini", "init"), ("batch --ra", "--rank")] {
        let script = format!(
            "source ./script; COMP_WORDS=(shardscope {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _shardscope shardscope \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[@]}}\""
        );
        let output = Command::new("bash").args(["-c", &script]).current_dir(&project.0).output();
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap().trim(), completed);
    }
}
