//! The two readers of syntax. The words that a script gives are those that bash 5 gives.

use super::{shell, yaml};
use crate::diagnostic::{Code, Result};
use crate::testing::folder;

fn read_yaml(text: &str) -> Result<serde_json::Value> {
    yaml::read(&folder(&[("a.yaml", text)]).path().join("a.yaml")).map(|value| value.to_json())
}

/// The words of the last command, with a `?` after any that is not known in full.
fn words(script: &str) -> Result<Vec<shell::Word>> {
    let mut read = shell::read(&folder(&[("a.sh", script)]).path().join("a.sh"), &[])?;
    Ok(read.commands.pop().unwrap().split_off(1))
}

fn texts(script: &str) -> String {
    let text = |word: shell::Word| word.text + if word.unknown.is_some() { "?" } else { "" };
    words(script).unwrap().into_iter().map(text).collect::<Vec<_>>().join("|")
}

#[test]
fn yaml_has_merges_and_the_scalars_of_pyyaml() {
    let text = "base: &base {a: 1_000, b: yes}\njob:\n  b: 'no'\n  <<: *base\n  on: 0.5\n";
    let job = serde_json::json!({"a": 1000, "b": "no", "on": 0.5});
    assert_eq!(read_yaml(text).unwrap()["job"], job);
}

#[test]
fn yaml_faults_have_their_lines() {
    for (text, line) in [("a: é\nb:\n\t- c\n", 3), ("a: 1\n---\nb: 2\n", 3), ("a: 1\nb: *c\n", 2)]
    {
        let fault = read_yaml(text).unwrap_err();
        assert_eq!((fault.code, fault.location.unwrap().line), (Code::ConfigSyntax, Some(line)));
    }
}

#[test]
fn yaml_past_its_limits_is_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1);
    let aliases = format!("a0: &a0 x\n{}", (1..20).map(level).collect::<String>());
    for text in [aliases, "- ".repeat(65) + "x", "[".repeat(5000)] {
        assert_eq!(read_yaml(&text).unwrap_err().code, Code::OverLimit);
    }
}

#[test]
fn scripts_expand_as_in_bash() {
    let cases = [
        ("A='1 2'; run $A \"$A\" x${A}y ''", "1|2|1 2|x1|2y|"),
        ("A=(a 'b c'); A+=(d); run \"${A[@]}\" ${A[@]} $A ${A[1]}", "a|b c|d|a|b|c|d|a|b|c"),
        ("E=; run ${U:-1} ${E:-2} ${E-3} ${U:+4} ${N:=5} $N ${N:+6}", "1|2|5|5|6"),
        ("N=3; let N+=1; ((N *= 2)); run $((N * 2 + $N / 3)) $((N > 4 ? 2 ** 3 : 0))", "18|8"),
        (
            "S=7; if [ $S -eq 13 ]; then L=40; elif [[ $S == 7* ]]; then L=32; else L=1; fi; run $L",
            "32",
        ),
        ("S=b; case $S in a) L=1;; b|c) L=2;; *) L=3;; esac; run $L", "2"),
        ("[ -z \"$U\" ] && U=9; [ -n \"$V\" ] || V=8; run $U $V", "9|8"),
        ("D=; for n in a b; do D=\"$D 1 $n\"; done; run $D", "1|a|1|b"),
        ("f() { run \"$@\" $2; }; X=1; X=2 true; (X=3); f $X y", "1|y|y"),
        ("export A=\"x \\\n y\"; run $A \\\n z > log 2>&1", "x|y|z"),
    ];
    for (script, want) in cases {
        assert_eq!(texts(script), want, "{script}");
    }
}

#[test]
fn what_only_running_would_tell_stays_unknown() {
    let cases = [
        ("N=$(nproc); run $((N * 2)) a$U b", "?|a?|b"),
        ("N=1; if [ -d /data ]; then N=2; fi; M=3; run $N $M", "?|3"),
        ("A=(a); B='b'; if [ $U = x ]; then A+=(c); B=\"$B d\"; fi; run ${A[@]} $B", "a|?|b|?"),
        ("N=1; while more; do N=$((N + 1)); done; run $N $((1 / 0))", "?|?"),
    ];
    for (script, want) in cases {
        assert_eq!(texts(script), want, "{script}");
    }
}

#[test]
fn each_word_knows_the_line_that_it_was_written_on() {
    let script =
        "N=4 # é\nA=(\n  # --a 1\n  --a $N\n)\nB=\"\n --b 2 \\\n --c 3\"\nrun ${A[@]} $B \\\n --d";
    let lines: Vec<_> = words(script).unwrap().iter().map(|word| word.at.line.unwrap()).collect();
    assert_eq!(lines, [4, 1, 7, 7, 8, 8, 10]);
}

#[test]
fn scripts_past_their_limits_are_refused() {
    let doubling = format!("X=a\n{}", "X=$X$X\n".repeat(60));
    let subscripts = format!("X={}1{}", "${A[".repeat(7), "]}".repeat(7));
    for script in [doubling, subscripts, "f() { f; }; f".to_owned(), "(".repeat(17)] {
        assert_eq!(words(&script).unwrap_err().code, Code::OverLimit);
    }
}
