//! Downloads, against a stand-in hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use super::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const CONFIG: &str = "model.path = 'acme/tiny'\ntask = [{ path = 't.jsonl', builder = 'text' }]";

/// How a hub misbehaves.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    OtherBytes,
    /// It answers 404 without saying that the file is what is missing.
    UnexplainedAbsence,
    /// The same, but it has a list of its files.
    AbsenceOnlyListed,
    RedirectsTo(u16),
}

/// Serves the demo's model as `acme/tiny`, to the token `secret`. It reports each request.
fn serve(fault: Fault) -> (String, Receiver<String>) {
    let (listener, (log, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map_while(Result::ok) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let [method, url, _] = head[0].split(' ').collect::<Vec<_>>()[..] else {
                panic!("{head:?}")
            };
            let has_token = head.iter().any(|line| line.ends_with("Bearer secret"));
            let mark = if has_token { "" } else { " without the token" };
            log.send(format!("{method} {}{mark}", url.replace("/acme/tiny/resolve/", ""))).ok();
            stream.write_all(&answer(method, url, has_token, fault)).ok();
        }
    });
    (endpoint, requests)
}

fn answer(method: &str, url: &str, has_token: bool, fault: Fault) -> Vec<u8> {
    let mut file = std::fs::read(Path::new(DEMO_MODEL).join(url.rsplit('/').next().unwrap()));
    if fault == Fault::AbsenceOnlyListed && url.starts_with("/api/") {
        let card = serde_json::json!({"sha": COMMIT, "siblings": [{"rfilename": "config.json"}]});
        file = Ok(card.to_string().into());
    }
    let status = match (fault, &file) {
        _ if !has_token => "401 ".to_owned(),
        (Fault::RedirectsTo(port), _) => format!("302 \r\nlocation: http://127.0.0.1:{port}{url}"),
        (Fault::UnexplainedAbsence | Fault::AbsenceOnlyListed, Err(_)) => "404 ".to_owned(),
        (_, Err(_)) => "404 \r\nx-error-code: EntryNotFound".to_owned(),
        (_, Ok(_)) => "200 ".to_owned(),
    };
    let mut body = file.unwrap_or_default();
    let digest = ring::digest::digest(&ring::digest::SHA256, &body);
    let etag: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let head = format!(
        "HTTP/1.1 {status}\r\nx-repo-commit: {COMMIT}\r\netag: \"{etag}\"\r\n\
         content-length: {}\r\nconnection: close\r\n\r\n",
        body.len()
    );
    if fault == Fault::OtherBytes {
        body.reverse();
    }
    [head.as_bytes(), if method == "GET" { &body } else { &[] }].concat()
}

fn project() -> Project {
    Project::new(&[("run.toml", CONFIG), ("t.jsonl", "{\"text\": \"Fog\"}")])
}

fn online(project: &Project, endpoint: &str, line: &str, token: &str) -> Report {
    let mut command = project.command(line);
    command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", endpoint).env("HF_TOKEN", token);
    Report::of(&mut command)
}

fn cached_files(project: &Project, pattern: &str) -> usize {
    let pattern = project.path("hf/hub/models--acme--tiny").join(pattern);
    glob::glob(pattern.to_str().unwrap()).unwrap().count()
}

#[test]
fn only_what_is_needed_is_downloaded_once_into_pythons_cache() {
    let ((endpoint, requests), project) = (serve(Fault::None), project());
    let online = |line, token| online(&project, &endpoint, line, token);
    let downloads =
        || requests.try_iter().filter(|request| request.starts_with("GET")).collect::<Vec<_>>();

    assert_eq!(online("check run.toml", "wrong").faults(), ["download-failed run.toml:1"]);
    assert_eq!(online("trace run.toml", "secret").status, 0);
    assert_eq!(downloads(), ["GET main/config.json"]);
    assert_eq!(online("batch run.toml", "secret").status, 0);
    assert_eq!(
        downloads(),
        ["tokenizer.json", "tokenizer_config.json"].map(|name| format!("GET {COMMIT}/{name}"))
    );
    assert_eq!((online("batch run.toml", "secret").status, requests.try_iter().count()), (0, 0));
    assert_eq!(project.json("batch run.toml").status, 0);

    let repo = project.path("hf/hub/models--acme--tiny");
    assert_eq!(std::fs::read_to_string(repo.join("refs/main")).unwrap(), COMMIT);
    assert!(
        repo.join("snapshots")
            .join(COMMIT)
            .join("config.json")
            .read_link()
            .unwrap()
            .starts_with("../../blobs")
    );
}

#[test]
fn offline_mode_asks_nobody() {
    let ((endpoint, requests), project) = (serve(Fault::None), Project::new(&[]));
    let report = Report::of(project.command("trace acme/tiny").env("HF_ENDPOINT", endpoint));
    assert!(report.json["diagnostics"][0]["message"].as_str().unwrap().contains("HF_HUB_OFFLINE"));
    assert_eq!((report.status, requests.try_iter().count()), (2, 0));
}

#[test]
fn a_download_with_another_hash_stays_out_of_the_cache() {
    let ((endpoint, _), project) = (serve(Fault::OtherBytes), project());
    let report = online(&project, &endpoint, "trace run.toml", "secret");
    assert_eq!(report.faults(), ["download-failed run.toml:1"]);
    assert_eq!(cached_files(&project, "blobs/*") + cached_files(&project, "refs/*"), 0);
}

#[test]
fn a_file_is_cached_as_absent_only_if_the_hub_says_that_it_is() {
    for (fault, is_marked) in
        [(Fault::None, true), (Fault::AbsenceOnlyListed, true), (Fault::UnexplainedAbsence, false)]
    {
        let ((endpoint, _), project) = (serve(fault), project());
        assert_eq!(online(&project, &endpoint, "batch run.toml", "secret").status, 0);
        assert_eq!(cached_files(&project, ".no_exist/*/*") > 0, is_marked);
    }
}

#[test]
fn the_token_does_not_follow_a_redirect_to_another_port() {
    let (elsewhere, requests) = serve(Fault::None);
    let port = elsewhere.rsplit(':').next().unwrap().parse().unwrap();
    online(&project(), &serve(Fault::RedirectsTo(port)).0, "trace run.toml", "secret");
    assert_eq!(requests.try_recv().unwrap(), "HEAD main/config.json without the token");
}

#[test]
fn a_revision_is_asked_for_and_a_mistyped_path_is_not() {
    let ((endpoint, requests), project) = (serve(Fault::None), project());
    project.write("models/small/config.json", "{}");
    assert_eq!(online(&project, &endpoint, "trace models/smal", "secret").status, 2);
    assert_eq!(online(&project, &endpoint, "trace acme/tiny@v2", "secret").status, 0);
    assert_eq!(requests.try_recv().unwrap(), "HEAD v2/config.json");
}
