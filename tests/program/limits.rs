//! Every limit in `docs/config.md` is passed, under a cap on memory and on processor time.

use std::io::Write;

use serde_json::json;

use super::*;

const MIB: usize = 1 << 20;
const MEMORY_MIB: usize = 2048;
const SECONDS: usize = 60;

impl Project {
    fn capped(&self, memory_mib: usize, line: &str) -> Command {
        let caps = format!("ulimit -v {}; ulimit -t {SECONDS}", memory_mib << 10);
        let mut shell = self.command_of("/bin/sh");
        shell.args(["-ec", &format!("{caps}; exec \"$@\""), "sh", PROGRAM]);
        // Each thread's stack counts against the cap.
        shell.args(line.split_whitespace()).env("RAYON_NUM_THREADS", "2");
        shell
    }

    /// The command ends by itself, with an error that has `code` and names the limit.
    #[track_caller]
    fn refuses(&self, line: &str, code: &str, limit: &str) {
        let Report { status, json } = Report::of(&mut self.capped(MEMORY_MIB, line));
        let all = json["diagnostics"].as_array().unwrap();
        let is_it = |found: &Value| found["code"] == code && found.to_string().contains(limit);
        assert!(status > 0 && all.iter().any(is_it), "{line}: {status}, {all:#?}");
    }

    /// A file of `size` bytes, which takes no room on the disk after its `head`.
    fn sparse(&self, name: &str, head: &[u8], size: usize) -> &Self {
        self.write(name, head);
        let file = std::fs::File::options().write(true).open(self.path(name));
        file.unwrap().set_len(size as u64).unwrap();
        self
    }

    fn with(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        self.write(name, content);
        self
    }
}

fn empty() -> Project {
    Project::new(&[])
}

fn task(builder: &str, more: &str) -> String {
    format!(
        "model.path = '{DEMO_MODEL}'\n{more}\n[[task]]\npath = 't.jsonl'\nbuilder = '{builder}'"
    )
}

#[test]
fn the_cap_ends_a_command_that_needs_more() {
    let config =
        task("text", "[loader]\nbatch_size = 1\nmax_length = 16777216\npadding = 'max_length'");
    let project = Project::new(&[("c.toml", &config), ("t.jsonl", "{\"text\": \"Fog.\"}")]);
    let succeeds = |line| project.capped(384, line).output().unwrap().status.success();
    assert!(succeeds("rows t.jsonl") && !succeeds("batch c.toml"));
}

#[test]
fn files_that_are_read_whole() {
    empty().sparse("c.toml", b"", MIB + 1).refuses("check c.toml", "over-limit", "1 MiB");
    empty().sparse("m.graph", b"", 64 * MIB + 1).refuses("trace m.graph", "over-limit", "64 MiB");
    empty().sparse("m/config.json", b"", 16 * MIB + 1).refuses("trace m", "over-limit", "16 MiB");
    empty().sparse("t.pkl", b"\x80\x04", 1024 * MIB + 1).refuses(
        "rows t.pkl",
        "over-limit",
        "1024 MiB",
    );
    Project::new(&[
        ("c.toml", &task("text", "tokenizer.path = 'k'")),
        ("t.jsonl", "{\"text\": \"\"}"),
    ])
    .sparse("k/tokenizer.json", b"", 256 * MIB + 1)
    .refuses("check c.toml", "over-limit", "256 MiB");
}

#[test]
fn sizes_in_a_config() {
    let axes: Vec<_> = (0..17).map(|axis| format!("a{axis}")).collect();
    for (config, limit) in [
        ("mesh = { names = ['dp'], shape = [1048577] }", "1,048,576 ranks"),
        (&format!("mesh = {{ names = {axes:?}, shape = {:?} }}", [1; 17]), "16 axes"),
        ("loader.batch_size = 65537", "65,536"),
        ("loader.max_length = 16777217", "16,777,216"),
    ] {
        empty().with("c.toml", config).refuses("check c.toml", "over-limit", limit);
    }
}

#[test]
fn sizes_of_a_model() {
    for (key, size, limit) in
        [("num_hidden_layers", 1025, "1,024"), ("hidden_size", 16_777_217, "16,777,216")]
    {
        let card = json!({"model_type": "llama", key: size}).to_string();
        empty().with("m/config.json", card).refuses("trace m", "bad-model", limit);
    }
    let call =
        "%m = GetAttr(%self, \"m\") M\n%y = CallMethod(%m, __call__)(%x)\n%x = Input(x) f32[1]\n";
    let nested = format!("%x = Input(x) f32[1]\n{}{}", call.repeat(65), "return %x\n".repeat(66));
    empty().with("m.graph", nested).refuses("trace m.graph", "over-limit", "64 deep");
}

#[test]
fn sizes_of_a_run() {
    let graph = |size| format!("%x = Input(x) f32[{size}]\n%y = relu(%x)\nreturn %y");
    empty().with("m.graph", graph(MEMORY_MIB * MIB / 4)).refuses(
        "run m.graph",
        "over-limit",
        "2.0 GiB are free",
    );
    let config = "model.path = 'm.graph'\nmesh = { names = ['tp'], shape = [1025] }";
    Project::new(&[("m.graph", &graph(8)), ("c.toml", config)]).refuses(
        "run c.toml",
        "over-limit",
        "1024 ranks",
    );
}

#[test]
fn sizes_of_a_batch() {
    let padded = "[loader]\nbatch_size = 17\nmax_length = 16777216\npadding = 'max_length'";
    let project = Project::new(&[("t.jsonl", &"{\"text\": \"Fog.\"}\n".repeat(17))]);
    project.with("c.toml", task("text", padded)).refuses("batch c.toml", "over-limit", "2 GiB");
    let mixed = task("text", "[[task]]\nname = 'other'\npath = 't.jsonl'\nbuilder = 'text'");
    project.with("c.toml", mixed).refuses(
        "batch c.toml --step 200000000",
        "bad-argument",
        "199,999,999",
    );
}

#[test]
fn the_files_and_rows_of_a_task() {
    let project = empty();
    (0..16_385).for_each(|shard| project.write(&format!("t/{shard}.jsonl"), "{}"));
    project.refuses("rows t", "over-limit", "16,384 files");
    let rows = 1_usize << 32;
    let header = [&b"MMIDIDX\0\0"[..], &1_u64.to_le_bytes(), &[8], &rows.to_le_bytes()].concat();
    project.with("t.bin", "").sparse("t.idx", &header, 34 + 12 * rows);
    project.refuses("rows t.idx", "over-limit", "4,294,967,295 rows");
}

#[test]
fn the_size_and_depth_of_a_row() {
    let long = format!("{{\"text\": \"{}\"}}", "a".repeat(16 * MIB));
    empty().with("t.jsonl", long).refuses("rows t.jsonl", "bad-row", "16 MiB");
    let deep = format!("{{\"a\": {}{}}}", "[".repeat(127), "]".repeat(127));
    empty().with("t.jsonl", deep).refuses("rows t.jsonl", "bad-row", "127 deep");
    // `]` is a new list, `a` appends, and `}` is a new dict, in which `s` sets the key `k`.
    let deep = [&b"\x80\x04]}U\x01k"[..], &[b']'; 64], &[b'a'; 63], b"sa."].concat();
    empty().with("t.pkl", deep).refuses("rows t.pkl", "bad-row", "64 deep");
}

#[test]
fn a_small_file_that_unpacks_to_much() {
    let mut packer = zstd::Encoder::new(Vec::new(), 1).unwrap();
    (0..65).for_each(|_| packer.write_all(&vec![b'\n'; MIB]).unwrap());
    empty().with("t.jsonl.zst", packer.finish().unwrap()).refuses(
        "rows t.jsonl.zst",
        "over-limit",
        "200 times",
    );
}

#[test]
#[ignore = "takes 2 GiB; CI runs it"]
fn the_objects_of_a_pickle() {
    // `N` is a new None.
    let project = empty();
    project.write("t.pkl", [&b"\x80\x04"[..], &vec![b'N'; 67_000_001], b"."].concat());
    let report = Report::of(&mut project.capped(3 * MEMORY_MIB, "rows t.pkl"));
    assert!(report.status == 2 && report.json.to_string().contains("67,000,000 objects"));
}

#[test]
fn chats_and_their_templates() {
    let chat = |turns| json!({"messages": vec![json!({"role": "user", "content": "Fog?"}); turns]});
    for (turns, template, limit) in [
        (1025, "", "1 to 1024"),
        (1, "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
        (1, "{% for a in range(33) %}{{ 'a' * 1048576 }}{% endfor %}", "32 MiB"),
    ] {
        let config = task("chat", "tokenizer.chat_template = 't.jinja'");
        Project::new(&[("c.toml", &config), ("t.jinja", template)])
            .with("t.jsonl", chat(turns).to_string())
            .refuses("check c.toml", "bad-row", limit);
    }
}

#[test]
fn an_interrupted_save_leaves_nothing_behind() {
    let project = Project::new(&[("t.txt", &"Fog\n".repeat(2_000_000))]);
    let files = || project.path("").read_dir().unwrap().count();
    let mut saving = project.command("rows t.txt --save out.jsonl").spawn().unwrap();
    while files() == 1 {
        assert!(saving.try_wait().unwrap().is_none());
        std::thread::yield_now();
    }
    Command::new("sh").arg("-c").arg(format!("kill -TERM {}", saving.id())).status().unwrap();
    assert!(!saving.wait().unwrap().success());
    assert_eq!(files(), 1);
}
